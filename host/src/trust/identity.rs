use std::fmt;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

const URI_PREFIX: &str = "nmhost:";
const MAX_NAME: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    ResourceManager,
    Node,
    User,
    Admin,
}

/// What a certificate says of its holder, in a URI such as `nmhost:user/ann`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub role: Role,
    pub name: String,
}

impl Role {
    fn word(self) -> &'static str {
        match self {
            Self::ResourceManager => "rm",
            Self::Node => "node",
            Self::User => "user",
            Self::Admin => "admin",
        }
    }

    /// The name that a client checks a server against. Only daemons' certificates have one, so a
    /// tenant cannot pose as a daemon, nor a node as the ResourceManager.
    pub fn server_name(self) -> Option<&'static str> {
        match self {
            Self::ResourceManager => Some("rm.nmhost.invalid"),
            Self::Node => Some("node.nmhost.invalid"),
            Self::User | Self::Admin => None,
        }
    }

    pub fn is_daemon(self) -> bool {
        self.server_name().is_some()
    }
}

impl Identity {
    /// The one identity that has a role's own name, such as `admin`.
    pub fn of(role: Role) -> Self {
        Self { role, name: role.word().into() }
    }

    pub fn user(name: &str) -> Result<Self> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
        ensure!(
            name.len() <= MAX_NAME && name.starts_with(char::is_alphanumeric) && name.chars().all(plain),
            "{name:?} is not a user name; use up to {MAX_NAME} of A-Z a-z 0-9 . _ - @, starting with a letter or digit"
        );
        ensure!(name != Role::Admin.word(), "the name {name:?} is the administrator's; choose another");
        Ok(Self { role: Role::User, name: name.into() })
    }

    pub fn from_certificate(certificate: &CertificateDer) -> Result<Self> {
        let certificate = webpki::EndEntityCert::try_from(certificate)?;
        certificate.valid_uri_names().find_map(Self::from_uri).context("the certificate names no nmhost role")
    }

    pub fn from_uri(uri: &str) -> Option<Self> {
        let (word, name) = uri.strip_prefix(URI_PREFIX)?.split_once('/')?;
        let roles = [Role::ResourceManager, Role::Node, Role::User, Role::Admin];
        Some(Self { role: roles.into_iter().find(|role| role.word() == word)?, name: name.into() })
    }

    pub fn uri(&self) -> String {
        format!("{URI_PREFIX}{}/{}", self.role.word(), self.name)
    }

    /// Whether this person may read and end the applications of `owner`.
    pub fn acts_for(&self, owner: &str) -> bool {
        self.role == Role::Admin || (self.role == Role::User && self.name == owner)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.role {
            Role::ResourceManager => f.write_str("the ResourceManager"),
            Role::Node => f.write_str("a node"),
            Role::User => write!(f, "user {}", self.name),
            Role::Admin => f.write_str("the administrator"),
        }
    }
}
