//! What a stored pause means to every build, and when the one who pauses may trust it.

use hearken_lease::{Pausable, Pause, PauseRequest, PauseWatch, Search, Worker};
use parking_lot::Mutex;

use crate::replica::*;

/// Notes what it is told, in order.
#[derive(Default)]
struct Obedient(Mutex<Vec<String>>);

impl Pausable for Obedient {
    fn set_pause(&self, pause: Option<&Pause>) {
        self.0.lock().push(pause.map_or("not paused".into(), Pause::to_string));
    }

    fn running(&self) -> usize {
        0
    }
}

impl Worker for Obedient {
    fn acquired(&self, _: u32) {
        self.0.lock().push("acquired".into());
    }

    async fn drain(&self, _: u32) {}

    fn lost(&self, _: u32) {}

    fn pausable(&self) -> Option<&dyn Pausable> {
        Some(self)
    }
}

#[tokio::test]
async fn a_stored_pause_is_known_before_any_work() {
    let whole = r#"paused since 2026-01-05T10:00:00Z from host "laptop": "etcd is moving""#;
    for (lease, meaning) in [
        (include_str!("format_1/paused.yaml"), whole),
        (include_str!("format_1/paused_damaged.yaml"), "paused"),
        (include_str!("format_1/resumed.yaml"), "not paused"),
    ] {
        let site = Site::new().await;
        site.plane.apply_manifest(&site.namespace, lease).await.unwrap();
        let (elected, standalone) = (Obedient::default(), Obedient::default());
        let elector = site.lasting(site.plane.client()).build().unwrap();
        elector.run(&elected, until(|| elected.0.lock().len() == 2)).await;
        assert_eq!(*elected.0.lock(), [meaning, "acquired"]);

        let watch = PauseWatch::new(site.plane.client(), &site.namespace, OPERATOR);
        tokio::select! {
            never = watch.run(&standalone) => match never {},
            () = until(|| watch.not_ready().is_none()) => {}
        }
        assert_eq!(*standalone.0.lock(), [meaning]);
    }
}

#[tokio::test]
async fn a_holder_that_ignores_the_pause_is_named_until_it_is_dead() {
    let site = Site::new().await;
    let mut old =
        site.start("old", site.lasting(site.plane.client()).timings(6 * SEC, 4 * SEC, SEC / 4));
    until(|| old.held() == 1).await;
    let pause = async || {
        let search = Search::new(site.plane.client(), &site.namespace, OPERATOR);
        let found = search.timings(Some([6 * SEC, 4 * SEC, SEC / 4])).run().await.unwrap();
        let request =
            PauseRequest { home: "unused", served: None, standalone: false, reason: None };
        found.pause(request).await
    };
    let refusal = pause().await.unwrap_err().to_string();
    assert!(refusal.contains(&old.ownership.status().identity), "{refusal}");

    old.kill().await;
    let paused = pause().await.unwrap();
    assert_eq!((paused.namespaces, paused.confirmations), (vec![site.namespace.clone()], vec![]));
}
