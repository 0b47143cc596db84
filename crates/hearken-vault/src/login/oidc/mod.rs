//! The `oidc` auth provider: keeps an ID token fresh, and the kubeconfig's tokens with it.

mod issuer;

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use kube_client::config::AuthProviderConfig;
use secrecy::SecretString;

use super::{
    Reader, expiry,
    kubeconfig::{Settings, UserEntry},
};
use crate::Error;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token this close to its expiry may be past it by the server's clock.
const CLOCK_SKEW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Memory {
    /// The provider's settings as the source has them.
    stored: Settings,
    /// The same with the newest tokens, which differ until they have been saved.
    current: Settings,
}

impl Memory {
    fn setting(&self, key: &str) -> Option<String> {
        self.current.get(key).filter(|value| !value.is_empty()).cloned()
    }

    fn required(&self, key: &str) -> Result<String, Error> {
        self.setting(key).ok_or_else(|| Error::config(format!("config.{key} is not set")))
    }

    /// Takes in what the source says now, and returns whether its tokens are new.
    fn follow(&mut self, settings: &HashMap<String, String>) -> bool {
        let tokens = [ID_TOKEN, REFRESH_TOKEN];
        let edited = tokens.iter().any(|&key| settings.get(key) != self.stored.get(key));
        let newest = std::mem::replace(&mut self.current, settings.clone());
        if !edited {
            self.current.extend(newest.into_iter().filter(|(key, _)| tokens.contains(&&**key)));
        }
        self.stored.clone_from(settings);
        edited
    }
}

impl Reader {
    pub(super) async fn oidc(
        &mut self,
        provider: &AuthProviderConfig,
        entry: Option<&UserEntry>,
        reuse: bool,
    ) -> Result<SecretString, Error> {
        if provider.name != "oidc" {
            let name = &provider.name;
            return Err(Error::config(format!("{name:?} is not supported; use its exec plugin")));
        }
        self.ask("the OIDC issuer".to_owned());
        let edited = self.oidc.follow(&provider.config);
        let lasts = |token: &str| {
            expiry::of_token(token).is_none_or(|expiry| expiry > Timestamp::now() + CLOCK_SKEW)
        };
        let token = match (self.oidc.setting(ID_TOKEN), self.oidc.setting(REFRESH_TOKEN)) {
            (Some(token), _) if edited && lasts(&token) => Ok(token),
            // However soon it expires: else saving a token would set off the next refresh.
            (Some(token), _) if !edited && reuse => Ok(token),
            (_, Some(refresh_token)) => self.refresh(&refresh_token).await,
            (Some(token), None) => Ok(token),
            (None, None) => Err(Error::config("config needs an id-token or a refresh-token")),
        };
        // Even a refresh that failed may have spent the refresh token.
        if let Some(entry) = entry.filter(|_| self.oidc.current != self.oidc.stored) {
            self.save_tokens(entry).await;
        }
        token.map(Into::into)
    }

    /// The tokens work whether or not they are saved, so a failure here fails no login.
    async fn save_tokens(&mut self, entry: &UserEntry) {
        // If kubectl keeps its lock for long, the login that follows its release tries again.
        self.files.watch(&entry.lock_path()).await;
        match entry.save(&self.oidc.stored, &self.oidc.current).await {
            Ok(()) => self.oidc.stored.clone_from(&self.oidc.current),
            Err(error) => {
                tracing::warn!(%error, "cannot save the new OIDC tokens; kubectl may need a new login");
            }
        }
    }
}
