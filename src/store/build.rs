//! Gives SQLite its build flags where Cargo has not read `.cargo/config.toml`, as in
//! `cargo install --git`.
//!
//! libsqlite3-sys takes flags only from the environment, which no manifest can set. So without
//! them its source is compiled once more here, and this copy is the one that is linked.

use std::env::{self, VarError};
use std::path::Path;

/// The same as in `.cargo/config.toml`, which says what they are for.
const OUR_FLAGS: [&str; 2] = ["-DHAVE_FDATASYNC=1", "-DSQLITE_DEFAULT_MEMSTATUS=0"];

/// Those of the flags that libsqlite3-sys always gives on which rusqlite or the store relies.
const USUAL_FLAGS: [&str; 8] = [
    "-DSQLITE_DEFAULT_FOREIGN_KEYS=1",
    "-DSQLITE_ENABLE_API_ARMOR",
    "-DSQLITE_ENABLE_COLUMN_METADATA",
    "-DSQLITE_ENABLE_FTS5",
    "-DSQLITE_ENABLE_STAT4",
    "-DSQLITE_THREADSAFE=1",
    "-DSQLITE_USE_URI",
    "-DHAVE_USLEEP=1",
];

fn main() -> Result<(), VarError> {
    println!("cargo::rerun-if-env-changed=LIBSQLITE3_FLAGS");
    if env::var_os("LIBSQLITE3_FLAGS").is_some() {
        return Ok(());
    }
    let source = Path::new(&env::var("DEP_SQLITE3_INCLUDE")?).join("sqlite3.c");
    let mut build = cc::Build::new();
    build.file(source);
    build.flags(OUR_FLAGS);
    build.flags(USUAL_FLAGS);
    build.warnings(false);
    // The linker then has every symbol before it comes to the other copy.
    build.link_lib_modifier("+whole-archive");
    build.compile("windrose_sqlite3");
    Ok(())
}
