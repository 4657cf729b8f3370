//! The signing CA: made here or imported, and checked before it signs anything.

use std::{ops::RangeInclusive, path::PathBuf};

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::{
    SignatureScheme, crypto::aws_lc_rs::sign::any_supported_type, pki_types::CertificateDer, sign::Signer,
};
use time::{Duration, OffsetDateTime};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate};

use super::{
    TlsError,
    files::{Pair, read_certificates, read_key},
    leaf,
};
use crate::model::random_bytes;

const LIFETIME: Duration = Duration::days(3650);
const BACKDATED: Duration = Duration::days(1);

/// Each way to sign, with its DER `AlgorithmIdentifier` (RFC 5758, RFC 8410, RFC 4055).
const ALGORITHMS: [(SignatureScheme, &[u8]); 5] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02"),
    (SignatureScheme::ECDSA_NISTP384_SHA384, b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x03"),
    (SignatureScheme::ECDSA_NISTP521_SHA512, b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x04"),
    (SignatureScheme::ED25519, b"\x30\x05\x06\x03\x2b\x65\x70"),
    (SignatureScheme::RSA_PKCS1_SHA256, b"\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0b\x05\x00"),
];

pub(super) struct Issuer {
    pub path: PathBuf,
    /// All of `ca.pem`.
    pub certificates: Vec<CertificateDer<'static>>,
    /// The signing certificate, and those of `ca.pem` that it leads to.
    pub chain: Vec<CertificateDer<'static>>,
    /// Each a DER `SubjectPublicKeyInfo`: its own, then those of the CAs that it replaces or that will replace it.
    pub own_keys: Vec<Vec<u8>>,
    /// What follows a leaf in the handshake: the signing certificate first, and no root.
    pub intermediates: Vec<CertificateDer<'static>>,
    /// The DER `Name`, untouched, because clients compare a leaf's issuer with it byte for byte.
    pub subject: Vec<u8>,
    pub key_id: Vec<u8>,
    pub validity: RangeInclusive<OffsetDateTime>,
    pub signer: Box<dyn Signer>,
    pub algorithm: &'static [u8],
}

impl Issuer {
    pub fn load(pair: &Pair, now: OffsetDateTime) -> Result<Self, TlsError> {
        let issuer = Self::read(pair)?;
        issuer.check_valid_at(now).map(|()| issuer)
    }

    pub fn read(pair: &Pair) -> Result<Self, TlsError> {
        let certificates = read_certificates(&pair.cert)?;
        let unsupported = || {
            TlsError::unusable(
                &pair.key,
                "is not an RSA (2048 bits or more), P-256, P-384, P-521 or Ed25519 key",
            )
        };
        let key = any_supported_type(&read_key(&pair.key)?).map_err(|_| unsupported())?;
        let public_key = key.public_key().ok_or_else(unsupported)?.to_vec();
        let (signer, algorithm) = ALGORITHMS
            .into_iter()
            .find_map(|(scheme, algorithm)| Some((key.choose_scheme(&[scheme])?, algorithm)))
            .ok_or_else(unsupported)?;

        let mut chain = certificates
            .iter()
            .map(|der| X509Certificate::from_der(der).map(|(_, parsed)| (der, parsed)))
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| TlsError::unusable(&pair.cert, "holds a certificate that is not valid X.509"))?;
        let is_ours = |certificate: &X509Certificate| certificate.public_key().raw == public_key;
        chain.sort_by_key(|(_, certificate)| !is_ours(certificate));
        let (_, own) = chain.first().filter(|(_, certificate)| is_ours(certificate)).ok_or_else(|| {
            TlsError::unusable(
                &pair.key,
                format!("does not match any certificate in {}", pair.cert.display()),
            )
        })?;
        if let Some(problem) = why_it_cannot_sign(own) {
            return Err(TlsError::unusable(&pair.cert, problem));
        }

        let issued = |parent: &X509Certificate, child: &X509Certificate| {
            parent.subject().as_raw() == child.issuer().as_raw()
                && parent.public_key().raw != child.public_key().raw
        };
        let mut own_chain: Vec<_> = chain.iter().filter(|(_, certificate)| is_ours(certificate)).collect();
        while let Some(parent) = chain.iter().find(|(der, parent)| {
            own_chain.iter().all(|(known, _)| known != der)
                && own_chain.iter().any(|(_, child)| issued(parent, child))
        }) {
            own_chain.push(parent);
        }
        let signers = chain
            .iter()
            .filter(|(_, one)| is_ours(one) || !chain.iter().any(|(_, child)| issued(one, child)));

        Ok(Self {
            path: pair.cert.clone(),
            chain: own_chain.iter().map(|(der, _)| (*der).clone()).collect(),
            own_keys: signers.map(|(_, certificate)| certificate.public_key().raw.to_vec()).collect(),
            intermediates: own_chain
                .iter()
                .filter(|(_, certificate)| certificate.subject().as_raw() != certificate.issuer().as_raw())
                .map(|(der, _)| (*der).clone())
                .collect(),
            subject: own.subject().as_raw().to_vec(),
            key_id: key_id(own),
            validity: own.validity().not_before.to_datetime()..=own.validity().not_after.to_datetime(),
            certificates: certificates.clone(),
            signer,
            algorithm,
        })
    }

    pub fn check_valid_at(&self, now: OffsetDateTime) -> Result<(), TlsError> {
        let problem = match (self.validity.start(), self.validity.end()) {
            (start, _) if now < *start => format!("is not valid before {}: check the clock", start.date()),
            (_, end) if now > *end => {
                format!("expired on {}: renew it, or remove it and its key", end.date())
            }
            _ => return Ok(()),
        };
        Err(TlsError::unusable(&self.path, problem))
    }
}

fn why_it_cannot_sign(certificate: &X509Certificate) -> Option<&'static str> {
    if !certificate.is_ca() {
        return Some("is not a CA certificate: its basic constraints lack `CA:TRUE`");
    }
    let usage = certificate.key_usage().ok().flatten();
    usage
        .is_some_and(|usage| !usage.value.key_cert_sign())
        .then_some("may not sign certificates: its key usage lacks `keyCertSign`")
}

fn key_id(certificate: &X509Certificate) -> Vec<u8> {
    let stated = certificate.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
        _ => None,
    });
    stated.unwrap_or_else(|| leaf::key_id(&certificate.public_key().subject_public_key.data))
}

/// A new self-signed CA: its certificate and its key, in PEM.
pub(super) fn generate(now: OffsetDateTime) -> Result<(String, String), TlsError> {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let mut name = DistinguishedName::new();
    name.push(DnType::OrganizationName, "Viewgate");
    // Clients look a root up by name, so the CAs of two homes must not share one.
    name.push(DnType::CommonName, format!("Viewgate CA {}", hex::encode(random_bytes::<4>())));

    let mut params = CertificateParams::default();
    params.distinguished_name = name;
    params.serial_number = Some(leaf::serial().to_vec().into());
    params.not_before = now - BACKDATED;
    params.not_after = now + LIFETIME;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.use_authority_key_identifier_extension = true;
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}
