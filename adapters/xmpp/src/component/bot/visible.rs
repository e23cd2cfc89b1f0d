//! Giving and withdrawing the consent to be seen online.

use super::command::Visibility;
use crate::component::consent::Consent;
use crate::component::context::StanzaContext;
use crate::error_reply::{ErrorKind, ErrorReply};

pub(super) async fn execute(
    context: &mut StanzaContext,
    chosen: Option<Visibility>,
) -> Result<String, ErrorReply> {
    let service = context.service.clone();
    let jid = context.from.bare.clone();
    let caller = context.session.caller();
    match chosen {
        Some(Visibility::On) if caller.principal().is_none() || caller.is_disabled() => {
            return Err(ErrorKind::FORBIDDEN.because("only the people of this site can be shown"));
        }
        Some(Visibility::On) => {
            let consent = Consent {
                jid: jid.to_string(),
            };
            service.visible.put(consent).await?;
        }
        Some(Visibility::Off) if service.is_visible(&jid) => {
            service.visible.delete(&jid.to_string()).await?;
        }
        Some(Visibility::Off) | None => {}
    }
    service.report_contact(&jid);
    if !service.is_visible(&jid) {
        return Ok("I show nobody that you are online. To be seen, say: visible on".into());
    }
    let request = service
        .contacts
        .lock()
        .request_to_follow(&service.domain, &jid);
    let opening = if request.is_some() {
        "Once you let me see your presence, the"
    } else {
        "The"
    };
    context.send(request);
    Ok(format!(
        "{opening} people of this site see when you are online, also in Zephyr where its realm allows. \
         To end that, say: visible off"
    ))
}
