//! RustCrypto's ECDSA behind rustls's traits. ring has no P-521 and no SHA-512, and it refuses a
//! private key that leaves out its public half, as Java's do.

use std::sync::Arc;

use p521::ecdsa::signature::{self, Signer as _, hazmat::PrehashVerifier};
use rustls::{
    SignatureAlgorithm, SignatureScheme,
    pki_types::{
        AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm,
        SubjectPublicKeyInfoDer, alg_id,
    },
    sign::{Signer, SigningKey, public_key_to_spki},
};
use sha2::{Digest, Sha256, Sha384, Sha512};

/// P-521 comes first, because TLS 1.3 tries only the first. TLS 1.2 allows any curve.
pub(super) static WITH_SHA512: &[&dyn SignatureVerificationAlgorithm] =
    &[&Verifier(&P521, &SHA512), &Verifier(&P384, &SHA512), &Verifier(&P256, &SHA512)];
pub(super) static P521_WITH_SHORTER_HASHES: &[&dyn SignatureVerificationAlgorithm] =
    &[&Verifier(&P521, &SHA256), &Verifier(&P521, &SHA384)];

/// From PKCS #8 or SEC 1.
pub(super) fn signing_key(der: &[u8]) -> Option<Arc<dyn SigningKey>> {
    let key = [P256, P384, P521].iter().find_map(|curve| (curve.load)(der))?;
    Some(Arc::new(key))
}

type Verify = fn(key: &[u8], digest: &[u8], signature: &[u8]) -> signature::Result<()>;
type Sign = dyn Fn(&[u8]) -> signature::Result<Vec<u8>> + Send + Sync;

#[derive(Debug)]
struct Curve {
    id: AlgorithmIdentifier,
    verify: Verify,
    load: fn(&[u8]) -> Option<Key>,
}

/// The three crates have the same interface, but a function generic over it is mostly bounds.
macro_rules! curve {
    ($krate:ident, $id:ident, $scheme:ident) => {
        Curve {
            id: alg_id::$id,
            verify: |key, digest, signature| {
                let signature = $krate::ecdsa::Signature::from_der(signature)?;
                $krate::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                    .verify_prehash(digest, &signature)
            },
            load: |der| {
                let key = $krate::ecdsa::SigningKey::from($krate::SecretKey::from_der(der).ok()?);
                let point = key.verifying_key().to_sec1_point(false);
                Some(Key {
                    scheme: SignatureScheme::$scheme,
                    public: public_key_to_spki(&alg_id::$id, point),
                    sign: Arc::new(move |message| {
                        let signature: $krate::ecdsa::DerSignature = key.try_sign(message)?;
                        Ok(signature.as_bytes().to_vec())
                    }),
                })
            },
        }
    };
}

const P256: Curve = curve!(p256, ECDSA_P256, ECDSA_NISTP256_SHA256);
const P384: Curve = curve!(p384, ECDSA_P384, ECDSA_NISTP384_SHA384);
const P521: Curve = curve!(p521, ECDSA_P521, ECDSA_NISTP521_SHA512);

#[derive(Debug)]
struct Hash {
    id: AlgorithmIdentifier,
    digest: fn(&[u8]) -> Vec<u8>,
}

const SHA256: Hash = Hash { id: alg_id::ECDSA_SHA256, digest: digest::<Sha256> };
const SHA384: Hash = Hash { id: alg_id::ECDSA_SHA384, digest: digest::<Sha384> };
const SHA512: Hash = Hash { id: alg_id::ECDSA_SHA512, digest: digest::<Sha512> };

fn digest<D: Digest>(message: &[u8]) -> Vec<u8> {
    D::digest(message).to_vec()
}

#[derive(Debug)]
struct Verifier(&'static Curve, &'static Hash);

impl SignatureVerificationAlgorithm for Verifier {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let Self(curve, hash) = self;
        (curve.verify)(public_key, &(hash.digest)(message), signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.id
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1.id
    }
}

#[derive(Clone)]
struct Key {
    scheme: SignatureScheme,
    public: SubjectPublicKeyInfoDer<'static>,
    sign: Arc<Sign>,
}

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(self.public.clone())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        (self.sign)(message).map_err(|_| rustls::Error::General("cannot sign".to_owned()))
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme
    }
}

impl std::fmt::Debug for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Key").field("scheme", &self.scheme).finish_non_exhaustive()
    }
}
