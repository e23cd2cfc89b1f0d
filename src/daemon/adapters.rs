//! The kinds of adapter that settings can name.

use std::any::Any;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use windrose_core::adapter::{Adapter, Listening, Port};
use windrose_core::format::pages::Pages;
use windrose_core::gateway::{Gateway, Preview};
use windrose_core::model::{DoctorContext, Finding, Leg, LinkSettings, Name};
use windrose_core::policy::{AdapterInfo, Site};
use windrose_core::runtime::StartError;
use windrose_core::text::template::TemplateError;
use windrose_http::{Mount, Routes, Settings as Http};
use windrose_queue::Queue;

use crate::document::{Document, InvalidSetting, Table};

const KINDS: &[Kind] = &[
    Kind::mounted::<windrose_email::Email>(),
    Kind::mounted::<Queue>(),
    Kind::mounted::<windrose_websub::WebSub>(),
    Kind::plain::<windrose_xmpp::Client>(),
    Kind::plain::<windrose_xmpp::Component>(),
    Kind::plain::<windrose_zephyr::Client>(),
    Kind::plain::<windrose_zephyr::Server>(),
];

type Configure = fn(&Table<'_>) -> Result<Box<dyn Configured>, InvalidSetting>;

struct Kind {
    name: &'static str,
    configure: Configure,
    schemas: fn(&mut SchemaGenerator) -> [Schema; 2],
}

impl Kind {
    const fn plain<A: Adapter>() -> Self {
        Self {
            name: A::TYPE,
            configure: |table| ConfiguredAdapter::<A>::boxed(table, None),
            schemas: |generator| {
                [
                    A::Settings::json_schema(generator),
                    A::LinkSettings::json_schema(generator),
                ]
            },
        }
    }

    const fn mounted<A: Adapter + Mount>() -> Self {
        Self {
            configure: |table| ConfiguredAdapter::<A>::boxed(table, Some(|adapter| adapter)),
            ..Self::plain::<A>()
        }
    }
}

/// Returns each type's name, with the schemas of its own keys and of those that it adds to a link.
pub(crate) fn schemas(generator: &mut SchemaGenerator) -> Vec<(&'static str, [Schema; 2])> {
    KINDS
        .iter()
        .map(|kind| (kind.name, (kind.schemas)(generator)))
        .collect()
}

/// An adapter of any kind, with its settings read.
pub(crate) trait Configured {
    /// Reads a `[link.NAME]` table.
    fn add_link(&mut self, name: &Name, table: &Table<'_>)
    -> Result<Vec<Arc<Leg>>, InvalidSetting>;

    fn describe(&self, name: Name) -> AdapterInfo;

    /// See [`Adapter::preview`].
    fn preview(&self, preview: &Preview, pages: &Pages) -> Option<Result<String, TemplateError>>;

    /// Returns the adapter's type, if a gateway can have only one of it: two would claim the same
    /// routes or people.
    fn sole_kind(&self) -> Option<&'static str>;

    fn is_mounted(&self) -> bool;

    /// Gives the adapter itself, if it is the one that `[hook.NAME]` tables belong to.
    fn as_queue(&mut self) -> Option<&mut Queue>;

    fn serves_hooks(&self) -> bool;

    /// An adapter without one is restarted when its links change.
    fn relinker(&self) -> Option<Relinker>;

    fn listens(&self) -> Vec<Listening>;

    fn mount<'a>(
        &'a mut self,
        port: Port,
        http: &'a Http,
    ) -> LocalBoxFuture<'a, Result<Option<Routes>, StartError>>;

    fn start<'a>(
        self: Box<Self>,
        gateway: &'a Gateway,
        name: &'a Name,
    ) -> LocalBoxFuture<'a, Result<(), StartError>>;

    fn examine<'a>(
        self: Box<Self>,
        site: &'a Site,
        http: &'a Http,
        situation: DoctorContext,
    ) -> LocalBoxFuture<'a, Vec<Finding>>;
}

/// Reads an `[adapter.NAME]` table.
pub(crate) fn configure(table: &Table<'_>) -> Result<Box<dyn Configured>, InvalidSetting> {
    #[derive(serde::Deserialize)]
    struct Type {
        r#type: Option<String>,
    }

    let wanted = table
        .only(&["type"])
        .read::<Type>()?
        .r#type
        .unwrap_or_default();
    let Some(kind) = KINDS
        .iter()
        .find(|kind| kind.name.eq_ignore_ascii_case(&wanted))
    else {
        let known: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
        return Err(table
            .child("type")
            .invalid(format!("set this to one of {}", known.join(", "))));
    };
    (kind.configure)(&table.without(&["type"]))
}

/// Gives the adapter that a `[link.NAME]` table names.
pub(crate) fn adapter_of(link: &Table<'_>) -> Result<Name, InvalidSetting> {
    #[derive(serde::Deserialize)]
    struct Named {
        adapter: Name,
    }

    Ok(link.only(&["adapter"]).read::<Named>()?.adapter)
}

/// Hands a running adapter the links that the settings now give it. It reads them itself, since it
/// alone still knows the adapter's type.
pub(crate) type Relinker = Box<dyn Fn(&Document, &Name) -> Result<(), InvalidSetting>>;

type Mounter<A> = fn(&mut A) -> &mut dyn Mount;

struct ConfiguredAdapter<A> {
    adapter: A,
    mount: Option<Mounter<A>>,
}

impl<A: Adapter> ConfiguredAdapter<A> {
    fn read(table: &Table<'_>, mount: Option<Mounter<A>>) -> Result<Self, InvalidSetting> {
        let adapter = table.check(A::new(table.read()?))?;
        Ok(Self { adapter, mount })
    }

    fn boxed(
        table: &Table<'_>,
        mount: Option<Mounter<A>>,
    ) -> Result<Box<dyn Configured>, InvalidSetting> {
        Ok(Box::new(Self::read(table, mount)?))
    }
}

impl<A: Adapter> Configured for ConfiguredAdapter<A> {
    fn add_link(
        &mut self,
        name: &Name,
        table: &Table<'_>,
    ) -> Result<Vec<Arc<Leg>>, InvalidSetting> {
        // The adapter's keys are read first, so that a misspelled key is called unknown, at its
        // line, and not missing.
        let settings = table.without(&LinkSettings::KEYS).read()?;
        let common: LinkSettings = table.only(&LinkSettings::KEYS).read()?;
        if common.is_on_demand() && A::ON_DEMAND.is_none() {
            return Err(table.child("channels").invalid(format!(
                "\"*\" means any Zephyr class, and works only on a zephyr-client; for {}, list the channels, or \
                 write \"/\" to send all to one place. An xmpp-component has a room for each channel with no link",
                A::TYPE
            )));
        }
        let common = common.as_webhook(A::webhook(&settings));
        let legs = table.check(common.usually(A::DIRECTION).into_legs(name))?;
        for leg in &legs {
            table.check(self.adapter.add_leg(Arc::clone(leg), &settings))?;
        }
        Ok(legs)
    }

    fn describe(&self, name: Name) -> AdapterInfo {
        windrose_core::adapter::describe(name, &self.adapter)
    }

    fn preview(&self, preview: &Preview, pages: &Pages) -> Option<Result<String, TemplateError>> {
        self.adapter.preview(&preview.leg, &preview.parcel, pages)
    }

    fn sole_kind(&self) -> Option<&'static str> {
        let hosts = self
            .adapter
            .reach()
            .is_some_and(|reach| reach.hosts().is_some());
        (hosts || self.mount.is_some()).then_some(A::TYPE)
    }

    fn mount<'a>(
        &'a mut self,
        port: Port,
        http: &'a Http,
    ) -> LocalBoxFuture<'a, Result<Option<Routes>, StartError>> {
        Box::pin(async move {
            let Some(mount) = self.mount else {
                return Ok(None);
            };
            let signing_key = port.signing_key().await?;
            Ok(Some(mount(&mut self.adapter).mount(
                port,
                signing_key,
                http,
            )))
        })
    }

    fn start<'a>(
        self: Box<Self>,
        gateway: &'a Gateway,
        name: &'a Name,
    ) -> LocalBoxFuture<'a, Result<(), StartError>> {
        Box::pin(gateway.start(name, self.adapter))
    }

    fn is_mounted(&self) -> bool {
        self.mount.is_some()
    }

    fn as_queue(&mut self) -> Option<&mut Queue> {
        <dyn Any>::downcast_mut(&mut self.adapter)
    }

    fn serves_hooks(&self) -> bool {
        <dyn Any>::is::<Queue>(&self.adapter)
    }

    fn listens(&self) -> Vec<Listening> {
        self.adapter.listens()
    }

    fn relinker(&self) -> Option<Relinker> {
        let successors = self.adapter.successors()?;
        Some(Box::new(move |document, name| {
            let root = Table::root(document)?;
            let adapters = root.child("adapter").named::<Name>()?;
            let Some((_, table)) = adapters.iter().find(|(it, _)| it == name) else {
                return Ok(());
            };
            let mut successor = Self::read(&table.without(&["type"]), None)?;
            for (link, table) in root.child("link").named::<Name>()? {
                if adapter_of(&table)? == *name {
                    successor.add_link(&link, &table)?;
                }
            }
            successors.offer(successor.adapter);
            Ok(())
        }))
    }

    fn examine<'a>(
        mut self: Box<Self>,
        site: &'a Site,
        http: &'a Http,
        situation: DoctorContext,
    ) -> LocalBoxFuture<'a, Vec<Finding>> {
        Box::pin(async move {
            let links = match self.mount {
                Some(mount) => mount(&mut self.adapter).examine_links(http).await,
                None => Vec::new(),
            };
            [self.adapter.examine_for(site, situation).await, links].concat()
        })
    }
}
