//! Asking a feed's hub for a subscription.

use url::{Host, Url};

use super::Follower;
use super::bookmark::HubSubscription;
use super::error::FollowError;
use crate::Shared;
use crate::urls::CALLBACKS;

/// Polling goes on whatever the hubs say, so their refusal is no fault of the link.
pub(super) async fn subscribe(
    follower: &Follower,
    shared: &Shared,
    base: &str,
    hubs: &[Url],
    topic: &Url,
) {
    for hub in hubs {
        let Err(why) = ask(follower, shared, base, hub, topic).await else {
            return;
        };
        shared.port.note_error(
            &follower.remote.leg,
            &format!(
                "the hub at {} takes no subscription: {why}",
                hub.host_str().unwrap_or_default()
            ),
        );
    }
}

async fn ask(
    follower: &Follower,
    shared: &Shared,
    base: &str,
    hub: &Url,
    topic: &Url,
) -> Result<(), FollowError> {
    // The callback and the secret are the same on each renewal, so that deliveries under way stay
    // good.
    let derive = |purpose: &str| {
        follower.signing_key.mark_parts(&[
            purpose.as_bytes(),
            hub.as_str().as_bytes(),
            topic.as_str().as_bytes(),
        ])
    };
    let subscription = HubSubscription {
        hub: hub.to_string(),
        topic: topic.to_string(),
        callback: format!("{}{}", follower.callback_prefix(), derive("callback")),
        secret: (is_secure(hub) || follower.settings.secret_over_http)
            .then(|| derive("secret").to_string()),
    };
    // The request is saved first, since the verification can overtake the answer.
    let mut bookmark = follower.bookmark(shared).await;
    bookmark.requested = Some(subscription.clone());
    follower.save(shared, &bookmark).await?;
    drop(bookmark);

    let callback = format!("{base}{CALLBACKS}/{}", subscription.callback);
    let mut fields = vec![
        ("hub.mode", "subscribe"),
        ("hub.topic", &subscription.topic),
        ("hub.callback", &callback),
        ("hub.verify", "async"),
    ];
    if let Some(secret) = &subscription.secret {
        fields.push(("hub.secret", secret));
    }
    let headers = follower.headers_for(hub, Vec::new());
    let answer = shared.post_form(hub.clone(), headers, &fields).await?;
    if !answer.status.is_success() {
        return Err(FollowError::Status {
            status: answer.status,
            retry_after: None,
        });
    }
    Ok(())
}

fn is_secure(url: &Url) -> bool {
    if url.scheme() == "https" {
        return true;
    }
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
