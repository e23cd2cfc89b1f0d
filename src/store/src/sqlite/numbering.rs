//! Cursors as the numbers of rows.

use windrose_core::model::Cursor;

pub(super) fn seq(cursor: Cursor) -> i64 {
    i64::try_from(cursor.position()).unwrap_or(i64::MAX)
}

pub(super) fn cursor(seq: i64) -> Cursor {
    Cursor::from_position(seq.cast_unsigned())
}
