//! Presence in a realm that the gateway has joined as a client. It asks only after those whom somebody follows.

mod locating;
mod registering;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use windrose_core::adapter::{Port, PresenceReporter};
use windrose_core::log::store::StoreError;
use windrose_core::model::{Address, Party, PrincipalName};
use windrose_core::policy::{Availability, Presence};

use self::locating::{Standing, find_exposure, find_standing};
pub(super) use self::registering::LOGINS;
use self::registering::{Locations, Registered};
use super::asker::{Asker, Unanswered};
use crate::SCHEME;
use crate::elsewhere::{TERMINAL, fields_of};

/// Nobody is asked after more often than this.
const ROUND: Duration = Duration::from_secs(2);
/// zephyrd has one thread for the whole realm, so it is asked after at most 50 people a second.
const BETWEEN_PEOPLE: Duration = Duration::from_millis(20);
/// After this many, the gateway's standing is checked again, and newcomers are taken first.
const PEOPLE_AT_ONCE: usize = 100;
const BETWEEN_STEPS: Duration = Duration::from_millis(500);
const LOG_OUT_WITHIN: Duration = Duration::from_secs(2);
/// A longer name would not fit in a signed datagram.
const MAX_USER_BYTES: usize = 100;

pub(super) struct Locator {
    port: Port,
    asker: Asker,
    principal: String,
    reporter: PresenceReporter,
    registered: Registered,
    watched: BTreeSet<PrincipalName>,
    /// These are still to be asked after in this round.
    due: VecDeque<PrincipalName>,
    next_round: Instant,
}

impl Locator {
    pub(super) async fn open(
        port: Port,
        asker: Asker,
        principal: String,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            registered: Registered::recall(port.clone(), asker.clone()).await?,
            reporter: PresenceReporter::new(&port),
            watched: BTreeSet::new(),
            due: VecDeque::new(),
            next_round: Instant::now(),
            port,
            asker,
            principal,
        })
    }

    /// Runs until the adapter is to stop, and then logs out those whom it has registered.
    pub(super) async fn run(mut self) {
        let port = self.port.clone();
        port.until_stopped(async {
            loop {
                if self.step().await.is_err() {
                    self.reporter.clear();
                    self.due.clear();
                }
                sleep(BETWEEN_STEPS).await;
            }
        })
        .await;
        let _ = timeout(LOG_OUT_WITHIN, self.registered.change_to(Locations::new())).await;
    }

    async fn step(&mut self) -> Result<(), Unanswered> {
        // Where the gateway has its own Zephyr server, that knows who is there.
        if !self.port.is_carrier_of(SCHEME) {
            self.reporter.clear();
            return self.registered.change_to(Locations::new()).await;
        }
        let is_new_round = self.plan();
        if self.due.is_empty() && !(is_new_round && self.may_have_to_register()) {
            return Ok(());
        }
        let standing = find_standing(&self.asker, &self.principal).await?;
        if standing == Standing::NewlyStaff {
            self.registered.doubt_all();
        }
        let wanted = match standing {
            Standing::Ordinary => Locations::new(),
            Standing::Staff | Standing::NewlyStaff => self.locations_elsewhere(),
        };
        self.registered.change_to(wanted).await?;
        let count = self.due.len().min(PEOPLE_AT_ONCE);
        for name in self.due.drain(..count).collect::<Vec<_>>() {
            self.ask_after(&name, standing).await?;
            sleep(BETWEEN_PEOPLE).await;
        }
        Ok(())
    }

    /// Queues those who are newly followed, and everybody once a round has ended. Tells whether one has begun.
    fn plan(&mut self) -> bool {
        let watched = self.port.watched_people();
        for newcomer in watched.difference(&self.watched) {
            self.due.push_front(newcomer.clone());
        }
        if watched != self.watched {
            self.due.retain(|name| watched.contains(name));
            let addresses: HashSet<Address> = watched
                .iter()
                .filter_map(|it| self.address_of(it))
                .collect();
            self.reporter.retain(|address| addresses.contains(address));
            self.watched = watched;
        }
        let is_new_round = self.due.is_empty() && Instant::now() >= self.next_round;
        if is_new_round {
            self.due.extend(self.watched.iter().cloned());
            self.next_round = Instant::now() + ROUND;
        }
        is_new_round
    }

    fn may_have_to_register(&self) -> bool {
        !self.registered.is_empty() || !self.port.people_elsewhere().is_empty()
    }

    fn locations_elsewhere(&self) -> Locations {
        let location_of = |name: &PrincipalName| {
            let report = self.port.presence_elsewhere(name)?;
            // Clients name a login's sender, which must be the gateway, so the terminal says who it is.
            let terminal = format!("{:.32} via {TERMINAL}", name.as_str());
            Some((
                self.address_of(name)?.name().to_owned(),
                fields_of(&report, &terminal),
            ))
        };
        self.port
            .people_elsewhere()
            .iter()
            .filter_map(location_of)
            .collect()
    }

    async fn ask_after(
        &mut self,
        name: &PrincipalName,
        standing: Standing,
    ) -> Result<(), Unanswered> {
        let Some(address) = self.address_of(name) else {
            return Ok(());
        };
        let exposure = find_exposure(&self.asker, standing, address.name()).await?;
        let presence = exposure.map(|exposure| Presence {
            availability: Availability::Online,
            exposure,
        });
        self.reporter.report(&address, presence);
        Ok(())
    }

    /// The gateway's own name has only the location that shows its standing.
    fn address_of(&self, name: &PrincipalName) -> Option<Address> {
        let party = Party::Member(name.clone());
        let address = self.port.control().address_of(&party, SCHEME)?;
        let user = address.name();
        (user.len() <= MAX_USER_BYTES && user != self.principal).then_some(address)
    }
}
