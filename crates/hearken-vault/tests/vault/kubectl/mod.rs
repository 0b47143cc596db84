//! Each kubeconfig goes to the vault and to the real kubectl, and their verdicts are compared.

mod bench;
mod certificates;
mod documents;
mod plugins;

use std::collections::BTreeSet;

pub(crate) use self::bench::{Bench, Env};

/// Every known difference, by the first column of its row in `docs/credentials.md`.
mod difference {
    pub(super) const RSA_SIZE: &str = "RSA keys of unusual size";
    pub(super) const ODD_SERVER: &str = "Unusual server certificates";
    pub(super) const CUT_BLOCK: &str = "A certificate after one that is cut off";
    pub(super) const EMPTY_CA: &str = "An empty CA file";
    pub(super) const URL_PASSWORD: &str = "A password in the server's URL";
    pub(super) const NO_CLUSTER: &str = "No cluster";
    pub(super) const PLAIN_ISSUER: &str = "An OIDC issuer without TLS";
    pub(super) const HUGE: &str = "Pipes and huge files";

    pub(super) const CA_LIMITS: &str = "Further limits in a CA certificate";
    pub(super) const UNTIDY: &str = "Untidy text";
    pub(super) const NO_SCHEME: &str = "A server without a scheme";
    pub(super) const NO_USER: &str = "No credentials over TLS";
    pub(super) const UNUSED: &str = "Faults in what is not used";
    pub(super) const OMITTED: &str = "Omitted fields";

    /// These have no case: they need servers that the tests do not have.
    pub(super) const WITHOUT_A_CASE: [&str; 2] =
        ["Old TLS", "A proxy that opens no tunnel to an http server"];
}

/// A change to [`bench::BASE`], and what must come of it.
struct Case {
    edits: Vec<(&'static str, String)>,
    env: Vec<(&'static str, &'static str)>,
    verdict: Verdict,
}

#[derive(Clone, Copy)]
enum Verdict {
    /// Both log in, and as the same user.
    Both,
    /// The vault's error has these words.
    Neither(&'static str),
    OnlyKubectl {
        difference: &'static str,
        error: &'static str,
    },
    OnlyVault {
        difference: &'static str,
    },
}

fn with(from: &'static str, to: impl Into<String>) -> Case {
    Case { edits: Vec::new(), env: Vec::new(), verdict: Verdict::Both }.and(from, to)
}

/// These lines in place of the user's token.
fn user(lines: &str) -> Case {
    with("token: $TOKEN", lines.replace('\n', "\n    "))
}

/// These lines in place of the cluster's CA.
fn cluster(lines: &str) -> Case {
    with("certificate-authority: ca.crt", lines.replace('\n', "\n    "))
}

impl Case {
    fn and(mut self, from: &'static str, to: impl Into<String>) -> Self {
        self.edits.push((from, to.into()));
        self
    }

    fn env(mut self, name: &'static str, value: &'static str) -> Self {
        self.env.push((name, value));
        self
    }

    fn refused(self, error: &'static str) -> Self {
        Self { verdict: Verdict::Neither(error), ..self }
    }

    fn only_kubectl(self, difference: &'static str, error: &'static str) -> Self {
        Self { verdict: Verdict::OnlyKubectl { difference, error }, ..self }
    }

    fn only_vault(self, difference: &'static str) -> Self {
        Self { verdict: Verdict::OnlyVault { difference }, ..self }
    }
}

#[test]
fn the_manual_lists_exactly_the_differences_that_the_cases_show() {
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/credentials.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let rows = |heading: &str| -> BTreeSet<&str> {
        let section = manual.split("\n#").find(|section| section.starts_with(heading)).unwrap();
        let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
        cells.skip(1).collect()
    };
    let (mut refused, mut accepted) = (BTreeSet::from(difference::WITHOUT_A_CASE), BTreeSet::new());
    for case in [documents::cases(), certificates::cases(), plugins::cases()].iter().flatten() {
        match case.verdict {
            Verdict::OnlyKubectl { difference, .. } => refused.extend([difference]),
            Verdict::OnlyVault { difference } => accepted.extend([difference]),
            Verdict::Both | Verdict::Neither(_) => {}
        }
    }
    assert_eq!(rows("## What only kubectl accepts"), refused);
    assert_eq!(rows("## What only the vault accepts"), accepted);
}
