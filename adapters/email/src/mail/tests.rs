use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn try_read(data: impl AsRef<[u8]>, max_kept_bytes: usize) -> Result<Mail, MailError> {
    let lines: Vec<&[u8]> = data.as_ref().split(|byte| *byte == b'\n').collect();
    Mail::read(
        &[lines.join(&b"\r\n"[..]), b"\r\n".into()].concat(),
        max_kept_bytes,
    )
}

fn read(data: impl AsRef<[u8]>) -> Mail {
    try_read(data, 10_000).unwrap()
}

impl Mail {
    fn text(&self) -> String {
        self.whole().text
    }
}

fn multipart(kind: &str, parts: &[&str]) -> String {
    let boundary = format!("{kind}{}", parts.concat().len());
    let parts: String = parts
        .iter()
        .map(|part| format!("--{boundary}\n{part}\n"))
        .collect();
    format!(
        "Content-Type: multipart/{kind}; boundary=\"{boundary}\"\n\npreamble\n{parts}--{boundary}--"
    )
}

#[test]
fn legacy_charsets_are_read_in_subjects_names_and_bodies() {
    let mail = read(
        b"From: =?koi8-r?B?8NLJztTF0g==?= <P@Example.org>\nSubject: =?ISO-8859-2?Q?Tisk=E1rna_=BElut=E1?=\n\
          Content-Type: text/plain; charset=Shift_JIS\n\n\x8e\x86\x8bl\x82\xdc\x82\xe8",
    );
    assert_eq!(mail.head.name.as_deref(), Some("Принтер"));
    assert_eq!(mail.head.from.as_deref(), Some("p@example.org"));
    assert_eq!(
        (mail.head.subject.as_deref(), &*mail.text()),
        (Some("Tiskárna žlutá"), "紙詰まり")
    );
    assert_eq!(
        read(
            "Content-Type: text/plain; charset=x-unknown\nContent-Transfer-Encoding: BASE64\n\naGk="
        )
        .text(),
        "hi"
    );
}

#[test]
fn a_mail_needs_neither_headers_nor_a_body() {
    assert_eq!(read("Paper jam in tray 2").text(), "Paper jam in tray 2");
    assert_eq!(read("Subject: Jam\nin tray 2").text(), "in tray 2");
    let bare = read("Subject: Door open");
    assert_eq!(
        (
            bare.head.subject.as_deref(),
            &*bare.text(),
            bare.fingerprint
        ),
        (Some("Door open"), "", None)
    );
    assert_eq!(Mail::read(b"", 0).unwrap().text(), "");
}

#[test]
fn what_devices_get_wrong_loses_no_words() {
    for (data, text) in [
        ("Error: no paper", "Error: no paper"),
        ("Error: no paper\n\nTray: 2", "Error: no paper\n\nTray: 2"),
        ("Subject: Jam\nTray: 2", "Tray: 2"),
        (
            "From root Mon Feb  2 10:15:00 2026\nSubject: Jam\n\nhi",
            "hi",
        ),
        (
            "Subject: a wrapped\nline\nContent-Transfer-Encoding: base64\n\naGk=",
            "hi",
        ),
        (
            "Content-Transfer-Encoding: quoted-printable\n\n=C3=A9 a=b 1=\n2",
            "é a=b 12",
        ),
        (
            "Content-Transfer-Encoding: base64\n\naGk=\n\n-- \nScanned (clean).",
            "hi",
        ),
        (
            "Content-Type: text/plain; charset=ANSI_X3.4-1968\n\ngrüße",
            "grüße",
        ),
        ("Content-Type: text/plain charset=utf-8\n\nhi", "hi"),
        ("Content-Type: text/plain; name=report.txt\n\nhi", "hi"),
    ] {
        assert_eq!(read(data).text(), text, "{data:?}");
    }
}

#[test]
fn the_plain_alternative_is_taken_unless_it_is_blank() {
    let html = "Content-Type: text/html\n\n<style>p{}</style><script>x()</script><p>See <a href='https://a.example/'>log</a>";
    assert_eq!(
        read(multipart("alternative", &[html, "\nplain"])).text(),
        "plain"
    );
    let text = read(multipart(
        "alternative",
        &["Content-Type: text/plain\n\n \n", html],
    ))
    .text();
    assert!(
        text.starts_with("See") && text.contains("https://a.example/") && !text.contains("x()"),
        "{text}"
    );
}

#[test]
fn a_long_html_report_keeps_every_row() {
    let rows: String = (0..2000)
        .map(|row| format!("<tr><td>job{row}</td><td>ok</td></tr>\n"))
        .collect();
    let text = read(format!("Content-Type: text/html\n\n<table>{rows}</table>")).text();
    assert_eq!(
        text.split_whitespace()
            .filter(|word| word.starts_with("job"))
            .count(),
        2000
    );
}

#[test]
fn a_reply_loses_its_quotation_and_its_payload_keeps_it() {
    let parent = windrose_core::testing::event("help", "Out of toner");
    let reply = "<div>Done.</div><div>On Monday alice wrote:<br></div><blockquote>Out of toner</blockquote>";
    for max_kept_bytes in [10_000, 0] {
        let mail = try_read(
            format!("Content-Type: text/html;\n charset=utf-8\n\n{reply}"),
            max_kept_bytes,
        )
        .unwrap();
        let MailContent { text, original } = mail.as_reply_to(&parent, &parent);
        let mut event = windrose_core::testing::event("help", &text);
        event.content.payload = Some(original);
        assert_eq!(
            (&*text, &*Mailed::of(&event).content.text),
            ("Done.", "Done.\nOn Monday alice wrote:\n\n> Out of toner")
        );
    }
}

#[test]
fn text_is_read_in_the_charset_that_is_named_wherever_that_is() {
    let subject = |data: &[u8]| read(data).head.subject.unwrap();
    assert_eq!(
        subject(b"Subject: Gr\xfc\xdfe\nContent-Type: text/plain; charset=iso-8859-1\n\nx"),
        "Grüße"
    );
    assert_eq!(
        subject(b"Subject: \xf0\xd2\xc9\nContent-Type: text/plain; charset=koi8-r\n\nx"),
        "При"
    );
    assert_eq!(
        subject("Subject: Grüße\nContent-Type: text/plain; charset=iso-8859-1\n\nx".as_bytes()),
        "Grüße"
    );
    assert_eq!(
        subject(b"Subject: =?iso-8859-1?Q?Gr=FC\xdfe_dir?="),
        "Grüße dir"
    );
    assert_eq!(subject(b"Subject: a =?cp932?B?joY=?= b"), "a 紙 b");
    assert_eq!(
        subject(b"Subject: =?utf-8?Q?Gr=C3?=\n =?UTF-8?B?vMOfZQ?= =?latin1?q?_=E9?="),
        "Grüße é"
    );
    assert_eq!(
        subject(b"Subject: =?iso-2022-jp?B?GyRCO2YbKEI=?= =?iso-2022-jp?B?GyRCO2YbKEI=?="),
        "紙紙"
    );
    for (data, text) in [
        (
            &b"Content-Type: text/plain; charset=cp932\n\n\x8e\x86"[..],
            "紙",
        ),
        (
            b"Content-Type: text/html\n\n<meta charset=koi8-r>\xf0\xd2\xc9",
            "При",
        ),
        (
            "Content-Type: text/plain; charset=us-ascii\n\nGrüße".as_bytes(),
            "Grüße",
        ),
        (b"Subject: x\n\nGr\xfc\xdfe", "Grüße"),
        (
            b"Content-Type: text/plain; charset=utf-7\n\nGr+APwA3w-e",
            "Grüße",
        ),
    ] {
        assert_eq!(read(data).text(), text);
    }
}

#[test]
fn a_digest_and_markdown_are_text() {
    let first =
        "\nFrom: Ann <a@b>\nSubject: =?utf-8?q?=C3=A9?=\nContent-Transfer-Encoding: base64\n\naGk=";
    let second = format!(
        "Content-Type: message/rfc822\n\nFrom: b@c\n{}",
        multipart("alternative", &["\nho"])
    );
    assert_eq!(
        read(multipart("digest", &[first, &second])).text(),
        "From: Ann\nSubject: é\n\nhi\n\nFrom: b@c\n\nho"
    );
    assert_eq!(read("Content-Type: text/markdown\n\n# Hi").text(), "# Hi");
}

#[test]
fn words_that_follow_the_headers_at_once_are_the_body() {
    assert_eq!(read("Subject: x\nOut of paper\n").text(), "Out of paper");
    assert_eq!(read("Subject: x\nMailer: y\n").text(), "");
}

#[test]
fn a_line_that_only_starts_with_the_boundary_is_text() {
    let data =
        "Content-Type: multipart/mixed; boundary=b\n\n--b\n\nrun with\n--backup now\nend\n--b--";
    assert_eq!(read(data).text(), "run with\n--backup now\nend");
}

#[test]
fn one_boundary_may_start_with_another() {
    let inner = "Content-Type: multipart/alternative; boundary=b1\n\n--b1\n\none\n--b1\nContent-Type: text/html\n\n<p>one\n--b1--";
    let data = format!(
        "Content-Type: multipart/mixed; boundary=b\n\n--b\n{inner}\n--b\n\ntwo x--b --beta\n--b--"
    );
    assert_eq!(read(data).text(), "one\n\ntwo x--b --beta");
}

#[test]
fn flowed_lines_are_joined() {
    let flowed =
        "Content-Type: text/plain; format=flowed\n\none \ntwo\n>> a \n>> b\n From here\n-- \nBob";
    assert_eq!(read(flowed).text(), "one two\n>> a b\nFrom here\n-- \nBob");
    assert_eq!(
        read("Content-Type: text/plain; format=Flowed; delsp=yes\n\n紙 \n詰").text(),
        "紙詰"
    );
}

#[test]
fn attachments_are_named_and_kept_whatever_the_payload_holds() {
    let scan = "Content-Type: application/pdf; name*=utf-8''%C3%BC.pdf\nContent-Transfer-Encoding: base64\n\nJVBE\nRg==";
    let data = multipart("mixed", &[&multipart("alternative", &["\nScan"]), scan]);
    let kept = read(&data);
    let dropped = try_read(&data, 100).unwrap();
    assert_eq!(
        (&*kept.text(), &*kept.original.media_type),
        ("Scan\n\n[Attachment: ü.pdf, 4 bytes]", WHOLE)
    );
    assert_eq!(
        &*Parts::of(&kept.original.bytes).unwrap().attachments[0].bytes(),
        b"%PDF"
    );
    assert_eq!(dropped.text(), kept.text());
    assert_eq!(dropped.files[0].bytes, "%PDF");
    assert_eq!(dropped.original.media_type, HEAD_ONLY);
}

fn event_of(mail: &Mail) -> Event {
    let mut event = windrose_core::testing::event("help", &mail.text());
    event.content.payload = Some(mail.original.clone());
    event
}

#[test]
fn no_file_that_holds_a_token_is_passed_on() {
    let url = format!("https://x/files/wrurl_{}QUJD/a.pdf", "ab".repeat(16));
    let in_utf16: Vec<u8> = url.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let encoded = |media_type: &str, bytes: &[u8]| {
        let body = BASE64_STANDARD.encode(bytes);
        format!("Content-Type: {media_type}; name=a\nContent-Transfer-Encoding: base64\n\n{body}")
    };
    let mail = read(multipart(
        "mixed",
        &[
            &format!("\nSee {url}"),
            &encoded("application/pdf", &[b"\0\xff", url.as_bytes()].concat()),
            &encoded("text/csv; charset=utf-16le", &in_utf16),
            &format!(
                "Content-Type: message/rfc822\n\n{}",
                encoded("text/plain; charset=utf-16le", &in_utf16)
            ),
            &format!(
                "Content-Type: text/csv; charset=latin1; name=\"{url}\"\nContent-ID: <{url}>\n\nx"
            ),
        ],
    ));
    assert_eq!(mail.file_with_token.as_deref(), Some("a"));
    let [file] = &mail.files[..] else {
        panic!("{:?}", mail.files)
    };
    assert_eq!(file.info.media_type(), "text/csv; charset=latin1");
    assert!(!format!("{mail:?}{}", mail.original.as_text()).contains("abab"));
}

#[test]
fn an_attached_mail_loses_only_its_tokens_and_an_invitation_keeps_its_method() {
    let link = format!("https://x/mail/unsubscribe/{}", "ab".repeat(16));
    let mail = read(multipart(
        "mixed",
        &[
            &format!(
                "Content-Type: message/rfc822\nContent-Disposition: attachment\n\nList-Unsubscribe: <{link}>\n\nHello"
            ),
            "Content-Type: text/calendar; method=REQUEST; name=a.ics\n\nBEGIN:VCALENDAR",
        ],
    ));
    assert_eq!(mail.file_with_token, None);
    let expected = format!(
        "List-Unsubscribe: <{}>\r\n\r\nHello",
        link.replace("ab", "xx")
    );
    assert_eq!(mail.files[0].bytes.trim_ascii_end(), expected.as_bytes());
    assert_eq!(
        mail.files[1].info.media_type(),
        "text/calendar; method=REQUEST"
    );
}

#[test]
fn a_large_mail_keeps_its_html_among_its_headers_unless_that_holds_a_token() {
    let picture = format!(
        "Content-Type: image/png\nContent-ID: <p>\n\n{}",
        "x".repeat(20_000)
    );
    let html_of = |html: &str| {
        let page = format!("Content-Type: text/html\n\n{html}");
        let mail = read(multipart("related", &[&page, &picture]));
        assert_eq!(mail.original.media_type, HEAD_ONLY);
        Mailed::of(&event_of(&mail)).html
    };
    let html = "<p>Grüße <img src=cid:p>".repeat(9);
    assert_eq!(html_of(&html), Some(html));
    assert_eq!(html_of(&format!("wr_<b>{}</b>", "ab".repeat(16))), None);
}

#[test]
fn a_mail_of_format_1_shows_the_attachments_that_its_text_names() {
    let scan =
        "Content-Type: application/pdf; name=a.pdf\nContent-Transfer-Encoding: base64\n\nJVBERg==";
    let picture = "Content-Type: image/png\nContent-ID: <p>\n\nx";
    let mut event = event_of(&read(multipart("mixed", &["\nScan", scan, picture])));
    assert!((ORIGINAL_READER.applies_to)(&event));
    let found = (ORIGINAL_READER.attachments_in)(&event);
    let found: Vec<_> = found.iter().map(|it| (it.info.name(), it.size)).collect();
    assert_eq!(found, [("a.pdf", Some(4)), ("attachment.png", Some(1))]);

    event.content.text = "[Attachment: other.pdf, 9 bytes]".into();
    assert_eq!((ORIGINAL_READER.attachments_in)(&event), []);
    event.content.text = "Scan".into();
    assert!(!(ORIGINAL_READER.applies_to)(&event));
}

#[test]
fn neither_a_secret_address_nor_the_other_recipients_are_kept() {
    let secret = format!("post--{}@lists.example.org", "ab".repeat(16));
    let mail = read(format!(
        "Received: for {secret}\nTo: {secret}\nCc: bob@example.org\nMessage-Id:\n <a@b>\nSubject: x\n\nhi"
    ));
    assert_eq!(
        mail.original.bytes,
        b"Message-ID: <a@b>\r\nSubject: x\r\n\r\nhi\r\n"
    );
    let mail = read(format!(
        "Subject: {secret}\nContent-Transfer-Encoding: base64\n\n{}",
        BASE64_STANDARD.encode(&secret)
    ));
    assert!(!format!("{mail:?}{}", mail.original.as_text()).contains("abab"));
    assert_eq!(mail.original.media_type, HEAD_ONLY);
    let named = read(multipart(
        "mixed",
        &[&format!("Content-Type: image/png; name=\"{secret}\"\n\nx")],
    ));
    assert!(!format!("{}{}", named.text(), named.original.as_text()).contains("abab"));
}

#[test]
fn absurd_structure_is_refused_or_left_unopened() {
    let nest = |depth| {
        (0..depth).fold("\ncore".to_owned(), |inner, _| {
            multipart("mixed", &[&inner])
        })
    };
    assert_eq!(read(nest(16)).text(), "core");
    assert_eq!(try_read(nest(17), 0).err(), Some(MailError::TooDeep));
    assert_eq!(
        try_read(multipart("mixed", &["\nx"; 300]), 0).err(),
        Some(MailError::TooManyParts)
    );
    assert_eq!(
        try_read("X-A: b\n".repeat(30_000), 0).err(),
        Some(MailError::LongHead)
    );
    let unsearchable = read("Content-Type: message/rfc822\n\n".repeat(50_000));
    assert_eq!(unsearchable.file_with_token.as_deref(), Some(WHOLE));
}

#[test]
fn only_a_report_of_permanent_failure_is_one() {
    let failure = |action: &str, status: &str| {
        let fields = format!(
            "Content-Type: message/delivery-status\n\nReporting-MTA: dns; a\n\nAction: {action}\nStatus: {status}"
        );
        let mail = read(multipart("report", &["\nSorry", &fields]));
        assert_eq!(mail.head.automation, Automation::Replied);
        mail.failure.map(Status::blames_mailbox)
    };
    assert_eq!(failure("Failed", "5.1.1 (unknown)"), Some(true));
    assert_eq!(failure("failed", "5.7.26"), Some(false));
    assert_eq!(failure("failed", "4.4.1"), Some(true));
    assert_eq!(
        (failure("delayed", "4.4.1"), failure("delayed", "5.0.0")),
        (None, None)
    );
}

#[test]
fn a_bounce_in_prose_is_a_failure_and_an_absence_is_none() {
    for (data, blames_mailbox) in [
        (
            "From: MAILER-DAEMON@b\nSubject: failure notice\n\nSorry, no mailbox here by that name. (#5.1.1)",
            Some(true),
        ),
        (
            "From: MAILER-DAEMON <>\n\nI could not deliver it.",
            Some(true),
        ),
        (
            "From: a@b\nX-Failed-Recipients: c@d\n\nUnrouteable address",
            Some(true),
        ),
        ("From: a@b\n\nThe host said: 550 5.1.1 unknown", Some(true)),
        (
            "From: postmaster@b\n\n550-5.7.26 DMARC\n\nReceived: by 5.1.1",
            Some(false),
        ),
        (
            "From: Mailer-Daemon@b\nSubject: Warning: message delayed 24 hours\n\n451 4.4.1",
            None,
        ),
        (
            "From: a@b\nAuto-Submitted: auto-replied\n\nI am away. Call 550 1234, about version 5.1.2",
            None,
        ),
    ] {
        assert_eq!(
            read(data).failure.map(Status::blames_mailbox),
            blames_mailbox,
            "{data}"
        );
    }
}
