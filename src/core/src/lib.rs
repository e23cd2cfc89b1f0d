//! Windrose's event model, rules, routing and delivery.
//!
//! This crate names no protocol and no database. Protocols plug in through [`Adapter`], databases
//! through [`log::store::Store`], and [`gateway::Gateway`] runs the two together.
//!
//! Its modules are layers, and each uses only those before it: `text`, `model`, `format`,
//! `runtime`, `monitoring`, `policy`, `log`, `ingest`, `delivery`, `cluster`, `control`, `adapter`,
//! `gateway`.

pub mod adapter;
pub mod cluster;
pub mod control;
pub mod delivery;
pub mod format;
pub mod gateway;
pub mod ingest;
pub mod log;
pub mod model;
pub mod monitoring;
pub mod policy;
pub mod runtime;
#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod testing;
pub mod text;

// What every adapter needs, under the names that the manual shows.
pub use self::adapter::{Adapter, Port, Task};
pub use self::delivery::{Outbox, Outcome, Parcel, SendOne, send_one_by_one};
pub use self::ingest::Inbound;
pub use self::model::{Channel, Direction, Leg, NoKeys, SettingError, Target};
pub use self::monitoring::LegHealth;
pub use self::runtime::StartError;

/// Implements serde for a type through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        crate::schema_of!($type, String);

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(input)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Describes a type as the one that it is written as.
macro_rules! schema_of {
    ($type:ty, $written:ty) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                <$written>::json_schema(generator)
            }
        }
    };
}
pub(crate) use schema_of;
