//! A real etcd and kube-apiserver on loopback, and proxies that put faults between them and an
//! operator.
//!
//! The kit knows no other Hearken crate, so it tests any Kubernetes client. It never reads the
//! ambient kubeconfig, and leaves no process or file behind, even when the test is killed. It runs
//! on Linux and macOS.
//!
//! ```
//! use hearken_testkit::{ControlPlane, Fault, Matcher, Permission};
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube::Api;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let plane = ControlPlane::shared().await?;
//! let namespace = plane.namespace("shop").await?;
//! let account = plane.service_account(&namespace, "operator").await?;
//! account.grant(&namespace, [Permission::new("", "configmaps", ["list"])]).await?;
//! let token = account.token().await?;
//!
//! let balancer = plane.balancer().await?;
//! let kubeconfig = plane.kubeconfig().server(balancer.url()).token(token.expose());
//! let maps: Api<ConfigMap> = Api::namespaced(kubeconfig.client().await?, &namespace);
//!
//! let rule = balancer.inject(Matcher::list().times(1), Fault::status(502));
//! assert!(maps.list(&Default::default()).await.is_err());
//! assert!(maps.list(&Default::default()).await.is_ok());
//! assert_eq!(rule.hits(), 1);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Start, stop and restore the servers; apply manifests | [`ControlPlane`] |
//! | Run an operator's program under the RBAC that it prints | [`ControlPlane::deploy`] |
//! | Try an operator by hand, with kubectl | [`develop()`] |
//! | Find an operator's bugs in crashes and stale reads | [`ControlPlane::explore`] |
//! | Have Deployments, StatefulSets and Jobs become ready, or fail | [`StandIn`] |
//! | Give an operator an identity and rights | [`ServiceAccount`], [`Token`], [`Kubeconfig`] |
//! | Freeze, cut, refuse, delay or throttle connections | [`TcpProxy`] |
//! | Cut a second API server off from etcd | [`Peer`] |
//! | Disturb or record single requests | [`Balancer`] |
//! | Choose or fetch the binaries | [`Installer`] |

mod account;
mod admin;
mod balancer;
mod deploy;
mod develop;
mod error;
mod explore;
mod files;
mod impact;
mod install;
mod kubeconfig;
mod pki;
mod plane;
mod program;
mod rbac;
mod runtime;
mod stand_in;
mod tcp;

pub use account::{ServiceAccount, Token};
pub use balancer::{Balancer, Fault, Matcher, Request, Rule};
pub use deploy::Deployed;
pub use develop::develop;
pub use error::{Error, Result};
pub use explore::{Exploration, Launcher, Report, Run};
pub use files::replace_file;
pub use impact::Impact;
pub use install::{Binaries, Installer};
pub use kubeconfig::Kubeconfig;
pub use pki::ClientCertificate;
pub use plane::{ControlPlane, ControlPlaneBuilder, Peer, Snapshot};
pub use rbac::{Grant, Permission};
pub use stand_in::StandIn;
pub use tcp::TcpProxy;
