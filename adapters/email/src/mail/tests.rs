use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn try_read(data: impl AsRef<[u8]>, max_kept_bytes: usize) -> Result<Mail, Flaw> {
    let lines: Vec<&[u8]> = data.as_ref().split(|byte| *byte == b'\n').collect();
    Mail::read(&[lines.join(&b"\r\n"[..]), b"\r\n".into()].concat(), max_kept_bytes)
}

fn read(data: impl AsRef<[u8]>) -> Mail {
    try_read(data, 10_000).unwrap()
}

fn multipart(kind: &str, parts: &[&str]) -> String {
    let boundary = format!("{kind}{}", parts.concat().len());
    let parts: String = parts.iter().map(|part| format!("--{boundary}\n{part}\n")).collect();
    format!("Content-Type: multipart/{kind}; boundary=\"{boundary}\"\n\npreamble\n{parts}--{boundary}--")
}

#[test]
fn legacy_charsets_are_read_in_subjects_names_and_bodies() {
    let mail = read(
        b"From: =?koi8-r?B?8NLJztTF0g==?= <P@Example.org>\nSubject: =?ISO-8859-2?Q?Tisk=E1rna_=BElut=E1?=\n\
          Content-Type: text/plain; charset=Shift_JIS\n\n\x8e\x86\x8bl\x82\xdc\x82\xe8",
    );
    assert_eq!(mail.head.name.as_deref(), Some("Принтер"));
    assert_eq!(mail.head.from.as_deref(), Some("p@example.org"));
    assert_eq!((mail.head.subject.as_deref(), &*mail.text), (Some("Tiskárna žlutá"), "紙詰まり"));
    assert_eq!(
        read("Content-Type: text/plain; charset=x-unknown\nContent-Transfer-Encoding: BASE64\n\naGk=").text,
        "hi"
    );
}

#[test]
fn a_mail_needs_neither_headers_nor_a_body() {
    assert_eq!(read("Paper jam in tray 2").text, "Paper jam in tray 2");
    assert_eq!(read("Subject: Jam\nin tray 2").text, "in tray 2");
    let bare = read("Subject: Door open");
    assert_eq!((bare.head.subject.as_deref(), &*bare.text, bare.fingerprint), (Some("Door open"), "", None));
    assert_eq!(Mail::read(b"", 0).unwrap().text, "");
}

#[test]
fn what_devices_get_wrong_loses_no_words() {
    for (data, text) in [
        ("Error: no paper", "Error: no paper"),
        ("Error: no paper\n\nTray: 2", "Error: no paper\n\nTray: 2"),
        ("Subject: Jam\nTray: 2", "Tray: 2"),
        ("From root Mon Feb  2 10:15:00 2026\nSubject: Jam\n\nhi", "hi"),
        ("Subject: a wrapped\nline\nContent-Transfer-Encoding: base64\n\naGk=", "hi"),
        ("Content-Transfer-Encoding: quoted-printable\n\n=C3=A9 a=b 1=\n2", "é a=b 12"),
        ("Content-Transfer-Encoding: base64\n\naGk=\n\n-- \nScanned (clean).", "hi"),
        ("Content-Type: text/plain; charset=ANSI_X3.4-1968\n\ngrüße", "grüße"),
        ("Content-Type: text/plain charset=utf-8\n\nhi", "hi"),
        ("Content-Type: text/plain; name=report.txt\n\nhi", "hi"),
    ] {
        assert_eq!(read(data).text, text, "{data:?}");
    }
}

#[test]
fn the_plain_alternative_is_taken_unless_it_is_blank() {
    let html =
        "Content-Type: text/html\n\n<style>p{}</style><script>x()</script><p>See <a href='https://a.example/'>log</a>";
    assert_eq!(read(multipart("alternative", &[html, "\nplain"])).text, "plain");
    let text = read(multipart("alternative", &["Content-Type: text/plain\n\n \n", html])).text;
    assert!(text.starts_with("See") && text.contains("https://a.example/") && !text.contains("x()"), "{text}");
}

#[test]
fn a_long_html_report_keeps_every_row() {
    let rows: String = (0..2000).map(|row| format!("<tr><td>job{row}</td><td>ok</td></tr>\n")).collect();
    let text = read(format!("Content-Type: text/html\n\n<table>{rows}</table>")).text;
    assert_eq!(text.split_whitespace().filter(|word| word.starts_with("job")).count(), 2000);
}

#[test]
fn an_html_reply_loses_its_quotation() {
    let reply = "<div>Done.</div><div>On Monday alice wrote:<br></div><blockquote>Out of toner</blockquote>";
    assert_eq!(read(format!("In-Reply-To: <a@b>\nContent-Type: text/html\n\n{reply}")).as_reply(), "Done.");
    assert_eq!(read("In-Reply-To: <a@b>\nSubject: Re: [ext] FW: x\n\nSee:\n> this").as_reply(), "See:\n> this");
}

#[test]
fn flowed_lines_are_joined() {
    let flowed = "Content-Type: text/plain; format=flowed\n\none \ntwo\n>> a \n>> b\n From here\n-- \nBob";
    assert_eq!(read(flowed).text, "one two\n>> a b\nFrom here\n-- \nBob");
    assert_eq!(read("Content-Type: text/plain; format=Flowed; delsp=yes\n\n紙 \n詰").text, "紙詰");
}

#[test]
fn attachments_are_named_and_kept_while_they_fit() {
    let scan =
        "Content-Type: application/pdf; name*=utf-8''%C3%BC.pdf\nContent-Transfer-Encoding: base64\n\nJVBE\nRg==";
    let data = multipart("mixed", &[&multipart("alternative", &["\nScan"]), scan]);
    let (kept, dropped) = (read(&data), try_read(&data, 100).unwrap());
    assert_eq!((&*kept.text, &*kept.original.media_type), ("Scan\n\n[Attachment: ü.pdf, 4 bytes]", WHOLE));
    assert_eq!(&*Parts::of(&kept.original.bytes).unwrap().attachments[0].bytes(), b"%PDF");
    assert_eq!(dropped.text, "Scan\n\n[Attachment: ü.pdf, 4 bytes, not kept]");
    assert_eq!(dropped.original.media_type, HEAD_ONLY);
}

#[test]
fn neither_a_secret_address_nor_the_other_recipients_are_kept() {
    let secret = format!("post--{}@lists.example.org", "ab".repeat(16));
    let mail = read(format!(
        "Received: for {secret}\nTo: {secret}\nCc: bob@example.org\nMessage-Id:\n <a@b>\nSubject: x\n\nhi"
    ));
    assert_eq!(mail.original.bytes, b"Message-ID: <a@b>\r\nSubject: x\r\n\r\nhi\r\n");
    let mail =
        read(format!("Subject: {secret}\nContent-Transfer-Encoding: base64\n\n{}", BASE64_STANDARD.encode(&secret)));
    assert!(!format!("{mail:?}{}", mail.original.as_text()).contains("abab"));
    assert_eq!(mail.original.media_type, HEAD_ONLY);
    let named = read(multipart("mixed", &[&format!("Content-Type: image/png; name=\"{secret}\"\n\nx")]));
    assert!(!format!("{}{}", named.text, named.original.as_text()).contains("abab"));
}

#[test]
fn absurd_structure_is_refused_or_left_unopened() {
    let nest = |depth| (0..depth).fold("\ncore".to_owned(), |inner, _| multipart("mixed", &[&inner]));
    assert_eq!(read(nest(16)).text, "core");
    assert_eq!(try_read(nest(17), 0).err(), Some(Flaw::TooDeep));
    assert_eq!(try_read(multipart("mixed", &["\nx"; 300]), 0).err(), Some(Flaw::TooManyParts));
    assert_eq!(try_read("X-A: b\n".repeat(30_000), 0).err(), Some(Flaw::LongHead));
    assert!(read("Content-Type: message/rfc822\n\n".repeat(50_000)).text.starts_with("[Attachment: message/rfc822"));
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
    assert_eq!(
        (failure("delayed", "4.4.1"), failure("failed", "4.4.7"), failure("delayed", "5.0.0")),
        (None, None, None)
    );
}
