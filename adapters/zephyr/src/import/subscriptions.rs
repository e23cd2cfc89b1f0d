//! A user's `.zephyr.subs` as subscriptions.

use std::path::Path;

use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::model::{Audience, ChannelError};

use super::{ImportError, Imported, Line, read_lines};
use crate::naming::{ServerClass, request_for};

/// Returns the requests, with no endpoint, each after its file and line.
pub fn import_subscriptions(
    file: &Path,
) -> Result<Imported<Vec<(String, SubscribeRequest)>>, ImportError> {
    let mut imported = Imported::<Vec<(String, SubscribeRequest)>>::default();
    let mut taken_back = Vec::new();
    for mut line in read_lines(file)? {
        if line.bytes.starts_with(b"#") {
            continue;
        }
        let is_undoing = line.bytes.starts_with(b"!");
        if is_undoing {
            line.bytes.remove(0);
        }
        match request_on(&line) {
            Ok(request) if is_undoing => taken_back.push((line, request)),
            Ok(request) => imported.result.push((line.remark(""), request)),
            Err(why) => imported
                .remarks
                .push(line.remark(format!("left out, since {why}"))),
        }
    }
    for (line, unwanted) in taken_back {
        let is_it = |request: &SubscribeRequest| {
            (&request.channel, request.depth, request.audience)
                == (&unwanted.channel, unwanted.depth, unwanted.audience)
        };
        let count_before = imported.result.len();
        imported.result.retain(|(_, request)| !is_it(request));
        if imported.result.len() == count_before {
            let why = "left out, since it undoes no other line; end a default with `windrose subscription remove`";
            imported.remarks.push(line.remark(why));
        }
    }
    Ok(imported)
}

/// Each text follows "left out, since".
#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error("it is not CLASS,INSTANCE,RECIPIENT")]
    NotTriple,
    #[error("only a Zephyr client can suppress notices")]
    Suppression,
    #[error("only Zephyr clients get that class")]
    ServerClass,
    #[error("only zctl knows what its %name% stands for; write that out")]
    Macro,
    #[error("zctl would take its blanks or its comment as part of a name; remove them")]
    StrayCharacters,
    #[error("it names a realm; if that is your own, write a bare *")]
    Realm,
    #[error(transparent)]
    Channel(#[from] ChannelError),
}

fn request_on(line: &Line) -> Result<SubscribeRequest, LineError> {
    let [class, instance, recipient] = line.triple().ok_or(LineError::NotTriple)?;
    let recipient = recipient.trim_ascii();
    if class.starts_with(b"-") {
        return Err(LineError::Suppression);
    }
    if ServerClass::named(class).is_some() {
        return Err(LineError::ServerClass);
    }
    if is_macro(class) || is_macro(instance) {
        return Err(LineError::Macro);
    }
    let is_padded = class.trim_ascii() != class || instance.trim_ascii() != instance;
    if is_padded || recipient.iter().any(|byte| b" \t#".contains(byte)) {
        return Err(LineError::StrayCharacters);
    }
    if recipient.starts_with(b"@") || recipient.starts_with(b"*@") {
        return Err(LineError::Realm);
    }
    let audience = if matches!(recipient, b"" | b"*") {
        Audience::Broadcast
    } else {
        Audience::Personal
    };
    Ok(request_for(class, instance, audience)?)
}

fn is_macro(field: &[u8]) -> bool {
    ["%me%", "%host%", "%canon%"]
        .iter()
        .any(|name| field.eq_ignore_ascii_case(name.as_bytes()))
}
