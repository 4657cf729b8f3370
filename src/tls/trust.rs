//! How an origin's certificate is checked.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use parking_lot::RwLock;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{Authority, PROVIDER, TlsError, roots};

/// The roots for upstream TLS: the system's and inherited ones, but never our own CA.
pub struct Trust {
    own: OwnKeys,
    roots: OnceLock<Arc<RootCertStore>>,
}

impl Trust {
    pub fn new(own: Option<&Authority>) -> Self {
        let trust = Self { own: OwnKeys::default(), roots: OnceLock::new() };
        own.into_iter().for_each(|authority| trust.exclude(authority));
        trust
    }

    /// For a CA that has become ours. One that was ours stays excluded.
    pub fn exclude(&self, authority: &Authority) {
        self.own.0.write().extend(authority.public_keys().iter().cloned());
    }

    /// A configuration that also trusts `extra`. The first call reads files, so it blocks.
    pub(crate) fn client_config(&self, extra: &[CertificateDer<'static>]) -> Result<ClientConfig, TlsError> {
        let shared = self
            .roots
            .get_or_init(|| Arc::new(self.store(&roots::for_upstream(&|name| std::env::var_os(name)))));
        let verifier = Verifier {
            shared: shared.clone(),
            extra: self.store(extra),
            pinned: extra.to_vec(),
            own: self.own.clone(),
        };
        Ok(ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }

    fn store(&self, roots: &[CertificateDer<'static>]) -> RootCertStore {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().filter(|root| !self.own.is_in(root)).cloned());
        store
    }
}

/// Our CAs' public keys. Unlike a certificate, a key stays the same when its CA is renewed or cross-signed.
#[derive(Clone, Debug, Default)]
struct OwnKeys(Arc<RwLock<BTreeSet<Vec<u8>>>>);

impl OwnKeys {
    fn is_in(&self, certificate: &CertificateDer) -> bool {
        self.0.read().iter().any(|key| memchr::memmem::find(certificate, key).is_some())
    }
}

/// rustls's own checks over two sets of roots, so that no connection needs a copy of the system's.
#[derive(Debug)]
struct Verifier {
    shared: Arc<RootCertStore>,
    extra: RootCertStore,
    pinned: Vec<CertificateDer<'static>>,
    own: OwnKeys,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // As an intermediate, our CA leads to a company root that may well be trusted.
        if intermediates.iter().any(|certificate| self.own.is_in(certificate)) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        let parsed = ParsedCertificate::try_from(end_entity)?;
        if self.pinned.iter().any(|pinned| pinned.as_ref() == end_entity.as_ref()) {
            // The operator named this very certificate, and the handshake proves that the origin has
            // its key. Path building would refuse it, since `openssl req -x509` marks it as a CA.
            check_dates(end_entity, now)?;
        } else {
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            let leads_to = |roots| {
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms)
            };
            leads_to(&self.extra).or_else(|first| match (leads_to(&self.shared), first) {
                (Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)), first) => Err(first),
                (second, _) => second,
            })?;
        }
        verify_server_name(&parsed, server_name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

fn check_dates(certificate: &CertificateDer, now: UnixTime) -> Result<(), CertificateError> {
    let (_, parsed) = X509Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    match i64::try_from(now.as_secs()).unwrap_or(i64::MAX) {
        now if now < parsed.validity().not_before.timestamp() => Err(CertificateError::NotValidYet),
        now if now > parsed.validity().not_after.timestamp() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}
