//! Roles and identities, and how certificates encode them.

use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use nmhost_scheduler::Time;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

const URI_PREFIX: &str = "nmhost:";
const MAX_NAME: usize = 64;
/// An expiry is announced this long before it comes.
pub const EXPIRY_NOTICE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    ResourceManager,
    Node,
    User,
    Admin,
}

/// What a certificate says of its holder, in a URI such as `nmhost:user/ann/0/1800000000000`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub role: Role,
    pub name: String,
    /// How often the name had been revoked when this was issued.
    pub generation: u32,
    /// When the identity expires. The certificate lasts longer, so that a daemon can accept it and explain the expiry.
    pub expires_at: Option<Time>,
}

pub fn wall_clock() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Time
}

pub fn check_name(name: &str, of: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
    ensure!(
        name.len() <= MAX_NAME && name.starts_with(char::is_alphanumeric) && name.chars().all(plain),
        "{name:?} is not a {of} name; use up to {MAX_NAME} of A-Z a-z 0-9 . _ - @, starting with a letter or digit"
    );
    Ok(())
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

    /// Returns an identity's key, such as `user/ann`.
    pub fn key(self, name: &str) -> String {
        format!("{}/{name}", self.word())
    }

    pub fn is_daemon(self) -> bool {
        self.server_name().is_some()
    }
}

impl Identity {
    /// The one identity that has a role's own name, such as `admin`.
    pub fn of(role: Role) -> Self {
        Self { role, name: role.word().into(), generation: 0, expires_at: None }
    }

    pub fn named(role: Role, name: &str) -> Result<Self> {
        check_name(name, role.word())?;
        ensure!(name != Role::Admin.word(), "the name {name:?} is the administrator's; choose another");
        ensure!(
            role != Role::Node || name != role.word(),
            "the name {name:?} is for a ResourceManager's own nodes; choose another"
        );
        Ok(Self { name: name.into(), ..Self::of(role) })
    }

    pub(crate) fn from_certificate(certificate: &CertificateDer) -> Result<Self> {
        let certificate = webpki::EndEntityCert::try_from(certificate)?;
        certificate.valid_uri_names().find_map(Self::from_uri).context("the certificate names no nmhost role")
    }

    pub fn from_uri(uri: &str) -> Option<Self> {
        let mut parts = uri.strip_prefix(URI_PREFIX)?.split('/');
        let (word, name) = (parts.next()?, parts.next()?.into());
        let roles = [Role::ResourceManager, Role::Node, Role::User, Role::Admin];
        let generation = parts.next().map_or(Ok(0), str::parse).ok()?;
        let expires_at = parts.next().map(str::parse).transpose().ok()?;
        Some(Self { role: roles.into_iter().find(|role| role.word() == word)?, name, generation, expires_at })
    }

    pub(crate) fn uri(&self) -> String {
        let expiry = self.expires_at.map(|time| format!("/{time}")).unwrap_or_default();
        format!("{URI_PREFIX}{}/{}{expiry}", self.key(), self.generation)
    }

    /// Returns the role and name, which are the same in all of one holder's cluster files.
    pub fn key(&self) -> String {
        self.role.key(&self.name)
    }

    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.expires_at.map(|time| Duration::from_millis(time.saturating_sub(wall_clock())))
    }

    pub fn expiry(&self) -> String {
        const YEAR_9999: Time = 253_370_000_000_000;
        let moment = |time: Time| SystemTime::UNIX_EPOCH + Duration::from_millis(time.min(YEAR_9999));
        self.expires_at.map_or("it is revoked".into(), |time| {
            humantime::format_rfc3339_seconds(moment(time)).to_string()
        })
    }

    pub fn expiry_warning(&self) -> Option<String> {
        self.time_left().filter(|left| !left.is_zero() && *left <= EXPIRY_NOTICE)?;
        let (word, name) = (self.role.word(), &self.name);
        Some(format!(
            "the cluster file of {self} expires at {}; the administrator renews it with `nmhost {word} add {name} --out FILE`",
            self.expiry()
        ))
    }

    /// Whether this user may be the client-mode driver of an application of `owner`.
    pub fn acts_for(&self, owner: &str) -> bool {
        self.role == Role::Admin || (self.role == Role::User && self.name == owner)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.role {
            Role::ResourceManager => f.write_str("the ResourceManager"),
            Role::Node if self.name == Role::Node.word() => f.write_str("a node"),
            Role::Node => write!(f, "a node ({})", self.name),
            Role::User => write!(f, "user {}", self.name),
            Role::Admin => f.write_str("the administrator"),
        }
    }
}
