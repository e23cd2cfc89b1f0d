//! The feeds that are followed and the hubs that are pinged, as a whole.

use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, Method, StatusCode};
use windrose_core::adapter::Successors;
use windrose_core::model::Finding;
use windrose_core::runtime::StartError;
use windrose_http::{Redirects, RequestError, Settings};

use crate::follow::Follower;
use crate::{LinkSettings, Remote, Shared, WebSub, announce};

/// Takes the hubs, and gives the followers.
pub(crate) async fn take_links(
    shared: &Shared,
    remotes: Vec<(Remote, LinkSettings)>,
) -> Result<Vec<Follower>, StartError> {
    let mut followers = Vec::new();
    let mut hubs = Vec::new();
    for (remote, settings) in remotes {
        if remote.leg.direction().takes_in() {
            followers.push(Follower::open(shared, remote, settings).await?)
        } else {
            hubs.push(remote)
        }
    }
    shared.other_hubs.replace(hubs);
    announce::report_health(shared);
    Ok(followers)
}

pub(crate) async fn follow_all(shared: &Shared, successors: &Successors<WebSub>) {
    let follow = |follower: Arc<Follower>| async move { follower.run(shared).await };
    let reopen = |successor: WebSub| take_links(shared, successor.remotes);
    shared
        .followers
        .run_each(&shared.port, successors, follow, reopen)
        .await;
}

/// What `windrose doctor` finds wrong with a link.
#[derive(Debug, thiserror::Error)]
enum DoctorError {
    #[error(transparent)]
    Token(#[from] StartError),
    #[error("cannot fetch it: {0}; check `remote`")]
    Fetch(#[from] RequestError),
    #[error("it answered {0}; check `remote` and `token`")]
    Status(StatusCode),
    #[error("{}", announce::NO_ADDRESS)]
    NoPublicUrl,
}

pub(crate) async fn examine(
    Remote { leg, url }: &Remote,
    settings: &LinkSettings,
    http: &Settings,
) -> Finding {
    let fetch = async {
        let mut headers = HeaderMap::new();
        if let Some(authorization) = settings.authorization().await?
            && let Ok(value) = authorization.try_into()
        {
            headers.insert(AUTHORIZATION, value);
        }
        let client = http.guarded_client().following(Redirects::All);
        let status = client
            .send(Method::GET, url.clone(), headers, Vec::new(), 0)
            .await?
            .status;
        match (leg.direction().takes_in(), http.public_url()) {
            (true, _) if !status.is_success() => Err(DoctorError::Status(status)),
            (true, None) => {
                Ok("it can be fetched; with `http.public_url`, its hub could also push to us")
            }
            (true, Some(_)) => Ok("it can be fetched"),
            (false, None) => Err(DoctorError::NoPublicUrl),
            (false, Some(_)) => Ok("the hub answers"),
        }
    };
    Finding::of(format_args!("link {leg}"), fetch.await)
}
