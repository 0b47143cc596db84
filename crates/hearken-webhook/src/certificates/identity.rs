//! A certificate with its key, and the CAs that vouch for it.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _},
    sign::CertifiedKey,
};
use time::OffsetDateTime;
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

/// A certificate is valid from this long before it was made, for API servers whose clock is behind.
pub(super) const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

/// The provider that the program installed, if it did.
#[expect(deprecated, reason = "ring is kube's default too")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()))
}

/// What a certificate says about itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Facts {
    pub(crate) not_before: Timestamp,
    pub(crate) not_after: Timestamp,
    pub(crate) names: BTreeSet<String>,
}

impl Facts {
    fn of(der: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        // RFC 5280's date for "never" is a day past the last that jiff can hold.
        let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        let extension = certificate.subject_alternative_name().ok()?;
        let names = extension.iter().flat_map(|extension| &extension.value.general_names);
        let names = names.filter_map(|name| match *name {
            GeneralName::DNSName(name) => Some(canonical(name)),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                let ip = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
                Some(ip.ok()?.to_string())
            }
            _ => None,
        });
        Some(Self {
            not_before: time(certificate.validity().not_before.timestamp()),
            not_after: time(certificate.validity().not_after.timestamp()),
            names: names.collect(),
        })
    }
}

/// One spelling for each host name and IP address.
pub(crate) fn canonical(name: &str) -> String {
    name.parse::<IpAddr>().map_or_else(|_| name.to_ascii_lowercase(), |ip| ip.to_string())
}

/// A CA's certificate. They sort by expiry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Anchor {
    pub(crate) not_after: Timestamp,
    pub(crate) der: Vec<u8>,
}

pub(crate) type Anchors = BTreeSet<Anchor>;

impl Anchor {
    /// The certificates in a PEM bundle. Like the API server, it skips anything else.
    pub(crate) fn all_in(pem: &[u8]) -> Anchors {
        CertificateDer::pem_slice_iter(pem)
            .flatten()
            .filter_map(|der| {
                Some(Self { not_after: Facts::of(&der)?.not_after, der: der.to_vec() })
            })
            .collect()
    }

    pub(crate) fn pem(&self) -> String {
        let lines: String = self.der.chunks(48).map(|l| BASE64_STANDARD.encode(l) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    }
}

/// It holds a private key, and so has no `Debug`.
#[derive(Clone)]
pub(crate) struct Identity {
    /// The chain, the key and the CAs.
    pub(crate) pem: [Vec<u8>; 3],
    pub(crate) key: Arc<CertifiedKey>,
    pub(crate) facts: Facts,
    pub(crate) anchors: Anchors,
}

impl Identity {
    pub(crate) fn parse(chain: Vec<u8>, key: Vec<u8>, ca: Option<Vec<u8>>) -> Result<Self, String> {
        // The parser's errors may quote their input, so they are dropped.
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(&chain)
            .collect::<Result<_, _>>()
            .map_err(|_| "the certificate is not valid PEM")?;
        let facts = certificates.first().and_then(|der| Facts::of(der));
        let facts = facts.ok_or("there is no X.509 certificate in PEM")?;
        let private = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| "there is no unencrypted private key in PEM")?;
        let certified = CertifiedKey::from_der(certificates, private, &provider())
            .map_err(|error| format!("the key does not fit the certificate: {error}"))?;
        let anchors = ca.as_deref().map(Anchor::all_in);
        if anchors.as_ref().is_some_and(Anchors::is_empty) {
            return Err("the CA holds no X.509 certificate in PEM".into());
        }
        Ok(Self {
            pem: [chain, key, ca.unwrap_or_default()],
            key: Arc::new(certified),
            facts,
            anchors: anchors.unwrap_or_default(),
        })
    }

    /// Makes a certificate under a CA of its own, whose key is then forgotten.
    pub(crate) fn issue(
        names: &BTreeSet<String>,
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<Self, String> {
        let make = || -> Result<Self, Box<dyn std::error::Error>> {
            let time = |at: Timestamp| OffsetDateTime::from_unix_timestamp(at.as_second());
            let validity = (time(now.checked_sub(BACKDATE)?)?, time(now.checked_add(lifetime)?)?);

            let mut ca = CertificateParams::default();
            (ca.not_before, ca.not_after) = validity;
            let subject = format!("hearken-webhook CA {}", now.as_nanosecond());
            ca.distinguished_name.push(DnType::CommonName, subject);
            ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

            let mut leaf = CertificateParams::new(Vec::from_iter(names.iter().cloned()))?;
            (leaf.not_before, leaf.not_after) = validity;
            leaf.distinguished_name.push(DnType::CommonName, "hearken-webhook");
            leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            leaf.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            let chain = leaf.signed_by(&key, &ca)?.pem();
            Ok(Self::parse(chain.into(), key.serialize_pem().into(), Some(ca.pem().into()))?)
        };
        make().map_err(|error| format!("cannot make a certificate: {error}"))
    }
}
