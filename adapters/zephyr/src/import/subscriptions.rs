//! A user's `.zephyr.subs` as subscriptions.

use std::path::Path;

use windrose_core::control::subscriptions::Wish;
use windrose_core::model::Audience;

use super::{Imported, Line, read_lines};
use crate::naming::{ServerClass, wish_for};

/// The wishes, with no endpoint, each after its file and line.
pub fn import_subscriptions(file: &Path) -> Result<Imported<Vec<(String, Wish)>>, String> {
    let (mut imported, mut taken_back) = (Imported::<Vec<(String, Wish)>>::default(), Vec::new());
    for mut line in read_lines(file)?.into_iter().filter(|line| !line.bytes.starts_with(b"#")) {
        let is_undoing = line.bytes.starts_with(b"!");
        line.bytes.drain(..usize::from(is_undoing));
        match wish_on(&line) {
            Ok(wish) if is_undoing => taken_back.push((line, wish)),
            Ok(wish) => imported.result.push((line.remark(""), wish)),
            Err(why) => imported.remarks.push(line.remark(format!("left out, since {why}"))),
        }
    }
    for (line, unwanted) in taken_back {
        let is_it = |wish: &Wish| {
            (&wish.channel, wish.depth, wish.audience) == (&unwanted.channel, unwanted.depth, unwanted.audience)
        };
        if imported.result.extract_if(.., |(_, wish)| is_it(wish)).count() == 0 {
            let why = "left out, since it undoes no other line; end a default with `windrose subscription remove`";
            imported.remarks.push(line.remark(why));
        }
    }
    Ok(imported)
}

fn wish_on(line: &Line) -> Result<Wish, String> {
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
    wish_for(class, instance, audience).map_err(|error| error.to_string())
}
