//! The `email` adapter: every channel is a mailing list. Mail comes in by SMTP or LMTP, and leaves
//! through a relay.

mod endpoint;
mod inbound;
mod lists;
mod local;
mod mail;
mod outbound;
mod server;
mod settings;
mod smtp;
mod threads;
mod tokens;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{join, join_all, join3};
use tokio::sync::Semaphore;
use windrose_core::adapter::{Adapter, Links, Listening, Port, Successors, Task};
use windrose_core::control::Control;
use windrose_core::delivery::Outbox;
use windrose_core::log::SigningKey;
use windrose_core::model::{DoctorContext, Finding, Leg, LegId, NoKeys, SettingError};
use windrose_core::policy::{
    Abilities, Credential, Location, Locations, PersonalTable, Reach, Support,
};
use windrose_core::runtime::StartError;
use windrose_http::{Mount, Routes};

use self::local::{LocalPart, Purpose, Request};
pub use self::mail::ORIGINAL_READER;
use self::outbound::MailSender;
use self::server::Listener;
pub use self::settings::Settings;
use self::settings::Socket;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub use self::smtp::fuzz;
use self::tokens::Tokens;

/// Stored events name it, so it never changes.
const PROTOCOL: &str = "Email";

/// People's mail addresses have this scheme.
pub const SCHEME: &str = "mailto";
/// Taking a mail apart needs a thread, and a few times the mail's size in memory.
const PARSERS: usize = 4;
/// Only this many large mails are in memory at a time. The others wait on disk.
const LARGE_MAILS: usize = 2;
/// This many mails have their files stored at a time, which is within an adapter's share of uploads.
const UPLOADERS: usize = 16;

pub struct Email {
    settings: Settings,
    links: Vec<Link>,
    service: Option<Service>,
    successors: Successors<Self>,
}

/// A leg, and the endpoint that its `remote` names.
struct Link {
    leg: Arc<Leg>,
    remote: String,
}

/// What the listeners, the routes and the deliveries share.
struct Shared {
    port: Port,
    settings: Settings,
    public_url: Option<String>,
    links: Links<Link>,
    parsers: Semaphore,
    large_mails: Semaphore,
    uploaders: Semaphore,
    tokens: Tokens,
}

#[derive(Clone)]
struct Service(Arc<Shared>);

impl std::ops::Deref for Service {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl AsRef<Control> for Service {
    fn as_ref(&self) -> &Control {
        self.port.control()
    }
}

impl Shared {
    fn link(&self, leg: &LegId) -> Option<Arc<Link>> {
        self.links.find(|link| link.leg.id() == leg)
    }

    /// Returns the secret address whose mail comes in by the link.
    fn secret_of(&self, link: &Link) -> Option<LocalPart> {
        let secret = || LocalPart::Keyed(Purpose::Link, self.tokens.mark_link(Purpose::Link, link));
        link.leg.direction().takes_in().then(secret)
    }

    /// Writes one of our own addresses in full.
    fn address(&self, local: &LocalPart) -> String {
        format!("{local}@{}", self.settings.domain)
    }
}

impl Adapter for Email {
    const TYPE: &'static str = "email";
    const PROTOCOL: &'static str = PROTOCOL;
    const CREDENTIALS: &'static [Credential] = lists::CREDENTIALS;
    const PERSONAL_TABLES: &'static [PersonalTable] = lists::PERSONAL_TABLES;
    type Settings = Settings;
    type LinkSettings = NoKeys;

    fn new(settings: Settings) -> Result<Self, SettingError> {
        Ok(Self {
            settings: settings.checked()?,
            links: Vec::new(),
            service: None,
            successors: Successors::default(),
        })
    }

    fn add_leg(&mut self, leg: Arc<Leg>, _: &NoKeys) -> Result<(), SettingError> {
        let remote = endpoint::of_remote(&leg.remote(local::spell_channel), &self.settings.domain);
        let remote = remote.map_err(|why| SettingError::new("remote", why))?;
        self.settings.check_link(leg.direction())?;
        self.links.push(Link { leg, remote });
        Ok(())
    }

    /// A mail cannot be taken back, and one that only said so would be noise.
    fn abilities(_destination: &str) -> Abilities {
        Abilities {
            replies: Support::Native,
            deletions: Support::None,
            files: Support::Native,
            receipts: Support::None,
            has_subjects: true,
            ..Abilities::PLAIN_TEXT
        }
    }

    fn successors(&self) -> Option<Successors<Self>> {
        Some(self.successors.clone())
    }

    fn reach(&self) -> Option<Reach> {
        let reach = Reach::new(SCHEME, endpoint::parse)
            .hosted()
            .offering_digests(&["?digest=hourly", "?digest=daily"]);
        self.settings.relay.is_some().then_some(reach)
    }

    fn locations(&self) -> Locations {
        let domain = self.settings.domain.clone();
        let listens = self.settings.listens();
        Locations::new(move |query| {
            let locals = [
                ("Mail", LocalPart::Post(query.channel.clone())),
                (
                    "Mail, to subscribe",
                    LocalPart::Request(query.channel.clone(), Request::Subscribe),
                ),
            ];
            let usable = locals
                .into_iter()
                .filter(|(_, local)| listens && local.fits());
            usable
                .map(|(label, local)| Location {
                    label,
                    address: format!("{local}@{domain}"),
                })
                .collect()
        })
    }

    async fn examine(self, situation: DoctorContext) -> Vec<Finding> {
        let mut findings = Vec::new();
        findings.extend(outbound::examine(&self.settings).await);
        if situation == DoctorContext::Stopped {
            findings.extend(Listener::examine_all(&self.settings).await);
        }
        findings
    }

    fn listens(&self) -> Vec<Listening> {
        let mut listening = Vec::new();
        if let Some(address) = self.settings.smtp_listen {
            listening.push(Listening::Tcp(address));
        }
        if let Some(Socket::Tcp(address)) = self.settings.lmtp_listen {
            listening.push(Listening::Tcp(address));
        }
        listening
    }

    async fn start(self, port: Port, outbox: Outbox) -> Result<Task, StartError> {
        let service = self
            .service
            .ok_or_else(|| StartError::new("an email adapter needs the HTTP server"))?;
        let domain = service.settings.domain.clone();
        port.vet_endpoints(move |address| endpoint::vet(address.name(), &domain));
        let listeners = Listener::bind_all(&service.settings).await?;
        let sender = MailSender::new(&service).await?;

        let work = async move {
            let sending = async {
                match &sender {
                    Some(sender) => sender.run(outbox).await,
                    None => outbound::report_up(&service),
                }
            };
            let relinking = async {
                loop {
                    service.links.replace(self.successors.next().await.links);
                    match &sender {
                        Some(sender) => sender.request_probe(),
                        None => outbound::report_up(&service),
                    }
                }
            };
            let background =
                port.until_stopped(join3(sending, lists::run_cleanup(&service), relinking));
            let serving = listeners
                .into_iter()
                .map(|listener| listener.serve(service.clone()));
            join(background, join_all(serving)).await;
        };
        Ok(work.boxed())
    }
}

impl Mount for Email {
    fn mount(
        &mut self,
        port: Port,
        signing_key: SigningKey,
        http: &windrose_http::Settings,
    ) -> Routes {
        let service = Service(Arc::new(Shared {
            port,
            settings: self.settings.clone(),
            public_url: http.public_url().map(str::to_owned),
            links: Links::new(std::mem::take(&mut self.links)),
            parsers: Semaphore::new(PARSERS),
            large_mails: Semaphore::new(LARGE_MAILS),
            uploaders: Semaphore::new(UPLOADERS),
            tokens: Tokens(signing_key),
        }));
        self.service = Some(service.clone());
        lists::routes().with_state(service)
    }
}
