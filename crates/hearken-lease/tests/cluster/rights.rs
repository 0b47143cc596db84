use hearken_lease::{TroubleKind, rules};
use hearken_testkit::{Permission, ServiceAccount};
use kube::Client;

use crate::replica::*;

async fn account(site: &Site) -> (ServiceAccount, Client) {
    let account = site.plane.service_account(&site.namespace, "operator").await.unwrap();
    let token = account.token().await.unwrap();
    (account, site.plane.kubeconfig().token(token.expose()).client().await.unwrap())
}

#[tokio::test]
async fn each_missing_right_is_named_until_it_is_granted() {
    let site = Site::new().await;
    let (account, client) = account(&site).await;
    let a = site.start("a", site.lasting(client));
    let trouble = a.trouble(TroubleKind::Forbidden).await;
    assert!(trouble.contains("verbs: [get, list, watch, create, update]}"), "{trouble}");
    assert!(trouble.contains(&site.namespace) && trouble.contains("--standalone"), "{trouble}");

    let grant = async |verbs: &[&str]| {
        let rights = [Permission::new("coordination.k8s.io", "leases", verbs.iter().copied())];
        account.grant(&site.namespace, rights).await.unwrap();
    };
    let lacks = |verb: &str| {
        let trouble = a.ownership.status().trouble;
        trouble.is_some_and(|t| t.to_string().starts_with(&format!("cannot {verb} leases")))
    };
    for verb in ["list", "watch", "create", "update"] {
        until(|| lacks(verb)).await;
        grant(&[verb]).await;
    }
    until(|| a.is_ready() && a.held() == 1).await;
}

#[tokio::test]
async fn the_published_rules_are_enough_for_a_whole_life() {
    for shards in [1, 2] {
        let site = Site::new().await;
        let (account, client) = account(&site).await;
        let rights = rules(shards).into_iter().map(|rule| {
            let (groups, resources) = (rule.api_groups.unwrap(), rule.resources.unwrap());
            Permission::new(&groups[0], &resources[0], rule.verbs)
        });
        account.grant(&site.namespace, rights).await.unwrap();
        for name in ["a", "b"] {
            let mut replica = site.start(name, site.lasting(client.clone()).shards(shards));
            until(|| replica.held() == shards as usize).await;
            replica.stop().await;
        }
        assert_eq!(site.lease_names().await.len(), shards as usize);
    }
}
