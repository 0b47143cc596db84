//! `cargo dev`: runs the operator on a throwaway control plane, until Ctrl-C.

use std::{convert::Infallible, env, process::Command};

const PROGRAM: &str = env!(concat!("CARGO_BIN_EXE_", env!("CARGO_PKG_NAME")));

#[tokio::main]
async fn main() -> hearken_testkit::Result<Infallible> {
    hearken_testkit::develop(|| {
        let mut command = Command::new(PROGRAM);
        command.args(env::args_os().skip(1));
        command
    })
    .await
}
