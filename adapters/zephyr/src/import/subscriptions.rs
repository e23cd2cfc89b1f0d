//! A user's `.zephyr.subs` as subscriptions.

use std::path::Path;

use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::model::Audience;

use super::{Imported, Line, read_lines};
use crate::naming::{ServerClass, request_for};

/// The requests, with no endpoint, each after its file and line.
pub fn import_subscriptions(file: &Path) -> Result<Imported<Vec<(String, SubscribeRequest)>>, String> {
    let (mut imported, mut taken_back) = (Imported::<Vec<(String, SubscribeRequest)>>::default(), Vec::new());
    for mut line in read_lines(file)?.into_iter().filter(|line| !line.bytes.starts_with(b"#")) {
        let is_undoing = line.bytes.starts_with(b"!");
        line.bytes.drain(..usize::from(is_undoing));
        match request_on(&line) {
            Ok(subscribe_request) if is_undoing => taken_back.push((line, subscribe_request)),
            Ok(subscribe_request) => imported.result.push((line.remark(""), subscribe_request)),
            Err(why) => imported.remarks.push(line.remark(format!("left out, since {why}"))),
        }
    }
    for (line, unwanted) in taken_back {
        let is_it = |subscribe_request: &SubscribeRequest| {
            (&subscribe_request.channel, subscribe_request.depth, subscribe_request.audience)
                == (&unwanted.channel, unwanted.depth, unwanted.audience)
        };
        if imported.result.extract_if(.., |(_, subscribe_request)| is_it(subscribe_request)).count() == 0 {
            let why = "left out, since it undoes no other line; end a default with `windrose subscription remove`";
            imported.remarks.push(line.remark(why));
        }
    }
    Ok(imported)
}

fn request_on(line: &Line) -> Result<SubscribeRequest, String> {
    let [class, instance, recipient] = line.triple().ok_or("it is not CLASS,INSTANCE,RECIPIENT")?;
    let is_macro = |field: &[u8]| [&b"%me%"[..], b"%host%", b"%canon%"].iter().any(|it| field.eq_ignore_ascii_case(it));
    let audience = match recipient.trim_ascii() {
        _ if class.starts_with(b"-") => return Err("only a Zephyr client can suppress notices".into()),
        _ if ServerClass::named(class).is_some() => return Err("only Zephyr clients get that class".into()),
        _ if is_macro(class) || is_macro(instance) => {
            return Err("only zctl knows what its %name% stands for; write that out".into());
        }
        other
            if [class, instance].iter().any(|it| it.trim_ascii() != *it)
                || other.iter().any(|it| b" \t#".contains(it)) =>
        {
            return Err("zctl would take its blanks or its comment as part of a name; remove them".into());
        }
        b"" | b"*" => Audience::Broadcast,
        other if other.starts_with(b"@") || other.starts_with(b"*@") => {
            return Err("it names a realm; if that is your own, write a bare *".into());
        }
        _ => Audience::Personal,
    };
    request_for(class, instance, audience).map_err(|error| error.to_string())
}
