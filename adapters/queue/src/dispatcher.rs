//! Choosing where a parcel is posted.

use std::sync::Arc;

use windrose_core::adapter::Links;
use windrose_core::delivery::{Outcome, Parcel, SendOne};
use windrose_core::model::Target;

use crate::link::Link;
use crate::{Shared, webhook};

pub(crate) struct Dispatcher {
    pub(crate) shared: Arc<Shared>,
    pub(crate) links: Links<Link>,
}

impl SendOne for Dispatcher {
    async fn send(&self, to: &Target, parcel: &Parcel) -> Outcome {
        match to {
            Target::Endpoint(address) => webhook::deliver(&self.shared, address, parcel).await,
            Target::Leg(leg) => match self.links.find(|link| link.leg().id() == leg) {
                Some(link) => link.post(parcel).await,
                None => Outcome::Broken("its link is not in the settings".into()),
            },
        }
    }
}
