//! Run this in several terminals, and stop some with Ctrl-C, to see six shards move between them.
//!
//! `cargo run -p hearken-lease --example shards` writes Leases named `shards.example.com*` in the
//! default namespace of the current kubeconfig.

use std::time::Duration;

use hearken_lease::{Elector, Worker};
use tokio::{signal::ctrl_c, time::sleep};

struct Narrator;

impl Worker for Narrator {
    fn acquired(&self, shard: u32) {
        println!("shard {shard}: working");
    }

    async fn drain(&self, shard: u32) {
        println!("shard {shard}: finishing");
        sleep(Duration::from_millis(500)).await;
    }

    fn lost(&self, shard: u32) {
        println!("shard {shard}: stopped");
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = kube::Client::try_default().await?;
    let namespace = client.default_namespace().to_owned();
    let elector = Elector::builder(client, namespace, "shards.example.com").shards(6).build()?;
    let ownership = elector.ownership();
    let report = async {
        loop {
            sleep(Duration::from_secs(5)).await;
            let status = ownership.status();
            match status.trouble {
                Some(trouble) => eprintln!("{trouble}"),
                None => println!("holding {:?}, one of {}", status.held, status.members.len()),
            }
        }
    };
    tokio::select! {
        () = elector.run(&Narrator, ctrl_c()) => Ok(()),
        never = report => never,
    }
}
