//! Protobuf as a broken server or proxy might send it. What the real server sends is tested on it.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::{
    page::Page,
    wire::{Event, Frames},
};
use crate::{
    DecodeError, PodView,
    api::object::{Decoder, Encoded, Entry, Format},
};

fn field(number: u32, parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let content = parts.concat();
    encode_key(number, WireType::LengthDelimited, &mut bytes);
    encode_varint(content.len() as u64, &mut bytes);
    [bytes, content].concat()
}

fn pod() -> Vec<u8> {
    let text = |number, text: &str| field(number, &[text.as_bytes()]);
    let label = field(11, &[&text(1, "app"), &text(2, "web")]);
    let owner = field(13, &[&field(3, &[b"not \xff UTF-8"]), b"\x30\x01"]);
    let created = field(8, &[b"\x08\x07"]);
    let metadata = field(1, &[&text(1, "p"), &text(6, "7"), &created, &label, &owner]);
    let ready = field(2, &[&text(1, "Ready"), &text(2, "True")]);
    [metadata, field(2, &[&text(10, "n")]), field(3, &[&ready])].concat()
}

fn envelope(message: &[u8]) -> Vec<u8> {
    [b"k8s\0", &*field(2, &[message])].concat()
}

fn watch() -> Vec<u8> {
    let object = field(2, &[&field(1, &[&envelope(&pod())])]);
    let event = [field(1, &[b"ADDED"]), object].concat();
    [&(event.len() as u32).to_be_bytes(), &*event].concat()
}

fn list() -> Vec<u8> {
    envelope(&[field(1, &[&field(2, &[b"9"])]), field(2, &[&pod()])].concat())
}

fn entry(object: &Encoded<'_>) -> Result<Entry<PodView>, DecodeError> {
    Ok(Entry::new(Decoder::default().meta(object)?, object))
}

fn read_watch(bytes: &[u8], at_a_time: usize) -> Result<Vec<Entry<PodView>>, DecodeError> {
    let mut frames = Frames::new(Format::Protobuf);
    let mut pods = Vec::new();
    for received in bytes.chunks(at_a_time) {
        frames.push(received);
        while let Some(frame) = frames.pop()? {
            if let Event::Added(object) = Event::parse(&frame)? {
                pods.push(entry(&object)?);
            }
        }
    }
    Ok(pods)
}

fn read_list_in_parts(
    format: Format,
    bytes: &[u8],
    at_a_time: usize,
) -> Result<(Vec<Entry<PodView>>, u64), DecodeError> {
    let mut page = Page::new(format);
    let mut pods = Vec::new();
    for received in bytes.chunks(at_a_time).map(Some).chain([None]) {
        page.push(received);
        while let Some(item) = page.pop()? {
            pods.push(entry(&item.object()?)?);
        }
    }
    Ok((pods, page.finish()?.version()?))
}

fn read_list(format: Format, bytes: Vec<u8>) -> Result<Vec<Entry<PodView>>, DecodeError> {
    Ok(read_list_in_parts(format, &bytes, 64)?.0)
}

/// As for a custom resource, its metadata comes last.
const JSON_LIST: &str = r#"{"apiVersion":"v1", "count": -1.5e+3, "items": [
    {"metadata":{"name":"p","labels":{"app":"]}\",é"}},"extra":[-1.5e+3,true]}
],"metadata":{"continue":"","resourceVersion":"9"}}"#;

#[test]
fn page_is_the_same_however_it_is_cut_and_fails_if_it_is_cut_short() {
    for (format, bytes) in [(Format::Protobuf, list()), (Format::Json, JSON_LIST.into())] {
        for length in 1..=bytes.len() {
            let (pods, version) = read_list_in_parts(format, &bytes, length).unwrap();
            assert_eq!((pods.len(), pods[0].meta().name(), version), (1, "p", 9));
            assert!(
                read_list_in_parts(format, &bytes[..length - 1], 7).is_err(),
                "{length}"
            );
        }
    }
}

#[test]
fn only_null_stands_for_no_items() {
    let page = |items| format!(r#"{{"metadata":{{"resourceVersion":"9"}},"items":{items}}}"#);
    let length = |items| {
        read_list(Format::Json, page(items).into())
            .map(|it| it.len())
            .ok()
    };
    assert_eq!(
        ["null", "[]", "{}", "7"].map(length),
        [Some(0), Some(0), None, None]
    );
}

#[test]
fn events_are_the_same_however_they_are_cut() {
    for at_a_time in [1, 3, 1000] {
        let pods = read_watch(&watch().repeat(2), at_a_time).unwrap();
        assert_eq!(pods.len(), 2);
        let pod = pods[1].child().unwrap();
        assert!(pod.is_ready() && pod.label("app") == Some("web"));
        let owner = pod.identity().controller().unwrap();
        assert_eq!(owner.name, "not \u{fffd} UTF-8");
    }
}

#[test]
fn oversized_event_is_refused_before_it_arrives() {
    let error = read_watch(&u32::MAX.to_be_bytes(), 4).err().unwrap();
    assert_eq!(error.to_string(), "an event of 4294967295 bytes");
}

#[test]
fn endless_line_of_json_is_refused() {
    let mut frames = Frames::new(Format::Json);
    let is_refused = |_: &u8| {
        frames.push(&vec![b' '; 1 << 20]);
        frames.pop().is_err()
    };
    assert_eq!((1..=20).find(is_refused), Some(17));
}

#[test]
fn damaged_lists_and_events_cause_no_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut damage = |mut bytes: Vec<u8>| {
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            match rng.u8(..4) {
                0 => bytes.truncate(at + 1),
                1 => drop(bytes.splice(at..at, [0xff; 9])),
                _ => bytes[at] = rng.u8(..),
            }
        }
        bytes
    };
    assert_eq!(read_list(Format::Protobuf, list()).unwrap().len(), 1);
    assert!(
        (0..10_000)
            .filter(|_| read_list(Format::Json, damage(JSON_LIST.into())).is_err())
            .count()
            > 5_000
    );
    let outcomes = (0..10_000).flat_map(|_| {
        [
            read_list(Format::Protobuf, damage(list())),
            read_watch(&damage(watch()), 64),
        ]
    });
    let refused = outcomes.filter(Result::is_err).count();
    // Both kinds of outcome must be common, or the damage does not reach the inner messages.
    assert!((5_000..19_500).contains(&refused), "{refused}");
}
