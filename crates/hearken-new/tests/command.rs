//! The command, as a user runs it. `cargo xtask package-check` builds and tests what it writes.
#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

use std::{fs, path::Path, process::Command};

use tempfile::tempdir;

/// What it printed: on stdout if it succeeded, and otherwise on stderr.
fn new(dir: &Path, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hearken-new"));
    let output = command.current_dir(dir).args(args).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

#[test]
fn the_shortest_and_the_longest_name_give_formatted_code() {
    let dir = tempdir().unwrap();
    for name in ["a", &format!("z-{}", "z".repeat(38))] {
        new(dir.path(), &[name]).unwrap();
        let mut rustfmt = Command::new("rustfmt");
        rustfmt.current_dir(dir.path().join(name)).args(["--check", "--edition=2024"]);
        rustfmt.args(["src/lib.rs", "src/main.rs", "tests/cluster.rs", "tests/dev.rs"]);
        let output = rustfmt.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[test]
fn each_source_reaches_the_manifest() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap();
    let root = root.to_str().unwrap();
    let path = format!("{{ path = \"{root}/crates/hearken-testkit\" }}");
    for (flags, value) in [
        (&[][..], &*path),
        (&["--path", root], &path),
        (&["--release=0.2"], r#""0.2""#),
        (&["--git", "ssh://git@example.com/h"], r#"{ git = "ssh://git@example.com/h" }"#),
        (
            &["--git", "https://example.com/my-operator", "--rev", "v1"],
            r#"{ git = "https://example.com/my-operator", rev = "v1" }"#,
        ),
    ] {
        let dir = tempdir().unwrap();
        let said = new(dir.path(), &[&["a/shop"], flags].concat()).unwrap();
        let is_local = value == path || value.contains("ssh:");
        assert_eq!(said.contains("The image and CI cannot reach"), is_local, "{said}");
        let manifest = fs::read_to_string(dir.path().join("a/shop/Cargo.toml")).unwrap();
        assert!(manifest.contains("name = \"shop\""), "{manifest}");
        assert!(manifest.contains(&format!("\nhearken-testkit = {value}\n")), "{manifest}");
    }
}

#[test]
fn bad_input_is_explained_and_writes_nothing() {
    let dir = tempdir().unwrap();
    for (args, complaint) in [
        (&[][..], "name the project's folder"),
        (&["a", "b"], "only one folder"),
        (&["Shop"], "lower-case letter"),
        (&["1st"], "lower-case letter"),
        (&[".."], "lower-case letter"),
        (&["my_shop"], "single hyphens"),
        (&["shop-"], "single hyphens"),
        (&[&"a".repeat(41)], "longer than 40"),
        (&["type"], "try type-operator"),
        (&["kube"], "try kube-operator"),
        (&["a", "--force"], "no flag \"--force\""),
        (&["a", "--git"], "--git needs a value"),
        (&["a", "--rev", "v1"], "--rev needs --git"),
        (&["a", "--release=1", "--release=2"], "given twice"),
        (&["a", "--release=1", "--path=."], "only one of"),
        (&["a", "--release", "newest"], "not a version"),
        (&["a", "--path", "."], "not a checkout"),
        (&["a", "--git", "git@example.com:h"], "scheme"),
        (&["a", "--git", "https://hunter2@example.com/h"], "credentials"),
    ] {
        let error = new(dir.path(), args).unwrap_err();
        assert!(error.contains(complaint) && !error.contains("hunter2"), "{args:?}: {error}");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn only_an_empty_folder_or_repository_is_filled() {
    let dir = tempdir().unwrap();
    let shop = dir.path().join("shop");
    fs::create_dir_all(shop.join(".git")).unwrap();
    fs::write(shop.join("notes"), "mine").unwrap();
    assert!(new(&shop, &["."]).unwrap_err().contains("is not empty"));
    assert!(new(&shop, &["notes"]).unwrap_err().contains("as a folder"));
    assert_eq!(fs::read_to_string(shop.join("notes")).unwrap(), "mine");
    assert_eq!(fs::read_dir(&shop).unwrap().count(), 2);

    fs::remove_file(shop.join("notes")).unwrap();
    new(&shop, &["."]).unwrap();
    assert!(fs::read_to_string(shop.join("src/main.rs")).unwrap().contains("use shop::"));
}
