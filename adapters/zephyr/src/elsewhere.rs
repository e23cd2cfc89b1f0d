//! How Zephyr shows somebody who is there in another protocol: as a location, and by notices on the class `login`.

use jiff::tz::TimeZone;
use windrose_core::policy::PresenceReport;

use crate::wire::Notice;

pub(crate) const LOGIN_CLASS: &[u8] = b"LOGIN";
pub(crate) const LOGOUT_OPCODE: &[u8] = b"USER_LOGOUT";
/// It ends the terminal's name, and tells these locations from real ones.
pub(crate) const TERMINAL: &str = "windrose";
/// This is what libzephyr puts on a login.
const FORMAT: &str = "$sender logged in to $1 on $3 at $2";
const LOGOUT_FORMAT: &str = "$sender logged out of $1 on $3 at $2";

/// Writes the host, the time and the terminal. The protocol stands in the host's place.
pub(crate) fn fields_of(report: &PresenceReport, terminal: &str) -> Vec<u8> {
    let host = report.protocol.to_lowercase();
    let since = TimeZone::system().to_datetime(report.since);
    let time = since.strftime("%a %b %e %H:%M:%S %Y");
    format!("{host}\0{time}\0{terminal}\0").into()
}

/// Writes a notice about somebody's location. Who sends it is left to the caller.
pub(crate) fn login_notice(user: &str, opcode: &[u8], fields: Vec<u8>) -> Notice {
    let format = if opcode == LOGOUT_OPCODE {
        LOGOUT_FORMAT
    } else {
        FORMAT
    };
    Notice {
        class: LOGIN_CLASS.into(),
        instance: user.into(),
        opcode: opcode.into(),
        format: format.into(),
        body: fields,
        ..Notice::default()
    }
}
