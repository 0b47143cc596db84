//! Scenarios that are both tests and timed drills.
//!
//! A drill is an `async fn(Sheet) -> Result<()>`. It asserts its outcome under generous limits, and
//! writes its times on the [`Sheet`] beside their goals. As a test only the outcome counts; `cargo
//! xtask drill` holds it to the goals too. To add one, put a line in [`each_drill`](crate::each_drill).

mod access;
mod behind;
mod budget;
mod clusters;
mod credentials;
mod hand_overs;
mod kubeconfigs;
mod late_work;
mod load;
mod logins;
mod logs;
mod namespaces;
mod pages;
mod pause;
mod plugin;
mod replicas;
mod responses;
mod rotation;
mod server;
mod sheet;
mod shutdown;
mod silence;
mod traces;
mod work;

use std::{rc::Rc, time::Duration};

use anyhow::{Context as _, Result};
use futures::future::{FutureExt as _, LocalBoxFuture};

pub use self::sheet::{Entry, Figure, Sheet};
use crate::with_logs;

/// Hands the list of drills, each as `module::function`, to the macro `$then`.
#[macro_export]
macro_rules! each_drill {
    ($then:ident) => {
        $then! {
            rotation::token_rotation_file,
            rotation::token_rotation_kubeconfig,
            rotation::token_rotation_plugin,
            rotation::token_rotation_function,
            silence::stalled_response,
            silence::frozen_connections,
            silence::frozen_connections_http1,
            silence::frozen_upstream,
            access::brief_unauthorized,
            access::rights_removed,
            access::credentials_run_out,
            access::list_without_watch,
            responses::withheld_responses,
            responses::throttled_then_bad_gateway,
            responses::expired_versions,
            responses::expired_second_page,
            server::etcd_restore,
            server::outage_with_watch_cache,
            server::outage_without_watch_cache,
            server::late_crd,
            behind::slow_link,
            behind::server_without_storage,
            behind::restore_passes_the_cursor,
            pages::page_outlasts_the_server,
            credentials::short_lived_certificates,
            credentials::hung_plugin,
            credentials::emptied_ca_file,
            logins::login_in_a_browser,
            logins::plugin_with_a_cache,
            kubeconfigs::odd_kubeconfigs,
            clusters::second_cluster_outage,
            clusters::black_holed_cluster,
            shutdown::obstructed_shutdown,
            logs::unread_log,
            traces::dead_collector,
            namespaces::stall_among_200_namespaces,
            budget::budget_20_watches,
            budget::budget_500_watches,
            work::edit_during_retry,
            work::edit_during_retry_with_kill,
            work::late_echo,
            late_work::backlog_left_to_a_standby,
            late_work::backlog_left_to_a_newcomer,
            late_work::policy_denies_many,
            late_work::dead_webhook_on_many,
            late_work::throttled_writes,
            late_work::slow_admission,
            replicas::leader_cut_off,
            replicas::leader_paused,
            replicas::takeover_after_stop,
            replicas::takeover_after_kill,
            replicas::no_right_to_leases,
            replicas::replicas_disagree,
            pause::paused_pair_fails_over,
            hand_overs::laptop_takes_over,
            hand_overs::laptop_takes_over_shards,
            hand_overs::deaf_leader,
            hand_overs::deaf_shard_holder,
            hand_overs::all_replicas_deaf,
            hand_overs::stop_with_hung_call,
        }
    };
}

/// A named scenario.
#[derive(Clone)]
pub struct Drill {
    name: String,
    scenario: Rc<dyn Fn(Sheet) -> LocalBoxFuture<'static, Result<()>>>,
}

impl Drill {
    fn new<F>(name: &str, scenario: impl Fn(Sheet) -> F + 'static) -> Self
    where
        F: Future<Output = Result<()>> + 'static,
    {
        let scenario = Rc::new(move |sheet| scenario(sheet).boxed_local());
        Self { name: name.replace('_', "-"), scenario }
    }

    /// An operator with nothing to do while every core is busy. It is too long and rude for a test.
    pub fn idle(period: Duration) -> Self {
        Self::new("idle", move |sheet| budget::idle(sheet, period))
    }

    /// The reference operator, in a style, starts on many objects while some are being edited.
    pub fn backlog(style: &'static str, objects: usize) -> Self {
        Self::new(&format!("backlog-{style}"), move |sheet| load::backlog(sheet, style, objects))
    }

    /// The reference operator, in a style, relists and sees many names come and go.
    pub fn churn(style: &'static str, names: usize) -> Self {
        Self::new(&format!("churn-{style}"), move |sheet| load::churn(sheet, style, names))
    }

    /// The reference operator observes objects of 900 KiB.
    pub fn large_objects(objects: usize) -> Self {
        Self::new("large-objects", move |sheet| pages::large_objects(sheet, objects))
    }

    /// Slow Widgets, for one replica and then for three. Its whole outcome is a time.
    pub fn shard_speedup() -> Self {
        Self::new("shard-speedup", replicas::shard_speedup)
    }

    /// Every drill that is also a test.
    pub fn all() -> Vec<Self> {
        macro_rules! list {
            ($($module:ident::$function:ident,)*) => {
                vec![$(Self::new(stringify!($function), $module::$function),)*]
            };
        }
        each_drill!(list)
    }

    /// The drill with this name, or with a function of this name.
    pub fn named(name: &str) -> Result<Self> {
        let name = name.replace('_', "-");
        let found = Self::all().into_iter().find(|drill| drill.name == name);
        found.with_context(|| format!("there is no drill {name:?}"))
    }

    /// Its function's name, with hyphens.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs it, and returns its figures. A wrong outcome is an error, and a missed goal is not.
    pub async fn run(&self, sheet: Sheet) -> Result<Vec<Figure>> {
        with_logs((self.scenario)(sheet.clone())).await?;
        Ok(sheet.figures())
    }
}
