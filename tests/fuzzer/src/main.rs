//! Fuzzes the target that `FUZZ_TARGET` names. Without one, it writes each target's seeds into a
//! folder of its name.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs, io, process};

use windrose_core::testing::{FUZZ_TARGETS, FuzzTarget};

static TARGET: LazyLock<FuzzTarget> = LazyLock::new(|| {
    let all: Vec<FuzzTarget> =
        [&FUZZ_TARGETS[..], &windrose_email::fuzz::TARGETS, &windrose_xmpp::fuzz::TARGETS, &windrose_zephyr::fuzz::TARGETS].concat();
    let chosen = all.iter().find(|target| env::var("FUZZ_TARGET").is_ok_and(|name| name == target.name));
    *chosen.unwrap_or_else(|| process::exit(all.iter().try_for_each(sow).is_err().into()))
});

fn sow(target: &FuzzTarget) -> io::Result<()> {
    fs::create_dir_all(target.name)?;
    target.seeds.iter().enumerate().try_for_each(|(number, seed)| fs::write(format!("{}/{number}", target.name), seed))
}

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |bytes: &[u8]| (TARGET.check)(bytes));
