//! HTTP/2: our client against our server, and both against damaged input.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use highwater_http::Limits;
use highwater_http::h2::hpack::{self, Decoder};
use highwater_http::h2::*;
use proptest::prelude::*;

use crate::{damaged, read_sizes, seeded};

type Field = (Vec<u8>, Vec<u8>);

const SETTINGS: Settings = Settings {
    max_streams: 100,
    max_head_bytes: 64 << 10,
    window_bytes: 100_000,
};
const POST: [(&str, &str); 4] = [
    (":method", "POST"),
    (":scheme", "http"),
    (":authority", "h"),
    (":path", "/"),
];

/// One end. A stream's data is how much content it has left to send.
struct End {
    connection: Connection<usize>,
    input: Vec<u8>,
    output: Vec<u8>,
    received: BTreeMap<StreamId, usize>,
    events: Vec<String>,
    now: Instant,
}

impl End {
    fn new(role: Role) -> Self {
        let (now, mut output) = (Instant::now(), Vec::new());
        Self {
            connection: Connection::new(role, SETTINGS, now, &mut output),
            input: Vec::new(),
            output,
            received: BTreeMap::new(),
            events: Vec::new(),
            now,
        }
    }

    fn send(&mut self, id: StreamId, fields: &[(&str, &str)], len: usize) {
        self.connection.stream(id).unwrap().data = len;
        self.connection
            .send_head(id, len == 0, &mut self.output, |out| {
                for (name, value) in fields {
                    hpack::encode(name.as_bytes(), value.as_bytes(), out);
                }
            });
    }

    fn request(&mut self, more: &[(&str, &str)], len: usize) -> StreamId {
        let id = self.connection.open().unwrap();
        self.send(id, &[&POST, more].concat(), len);
        id
    }

    /// Sends all that the windows allow, and returns whose frames those were.
    fn pump(&mut self) -> Vec<StreamId> {
        let mut order = Vec::new();
        while let Some(id) = self.connection.next_sender(|&left| left > 0) {
            let room = self.connection.capacity(id).min(MAX_PAYLOAD_BYTES);
            let left = &mut self.connection.stream(id).unwrap().data;
            let len = room.min(*left);
            *left -= len;
            let ends = *left == 0;
            self.output.extend(self.connection.send_data(id, len, ends));
            self.output.resize(self.output.len() + len, 0);
            order.push(id);
        }
        order
    }

    fn feed(&mut self, bytes: &[u8]) -> Result<(), ErrorCode> {
        self.input.extend_from_slice(bytes);
        let (mut rest, scratch) = (&self.input[..], &mut Scratch::default());
        while let Some(event) =
            self.connection
                .receive(&mut rest, scratch, self.now, &mut self.output)?
        {
            if let Event::Data { id, bytes, .. } = event {
                *self.received.entry(id).or_default() += bytes.len();
                self.connection.consume(id, bytes.len(), &mut self.output);
            } else if let Event::Head { ends, .. } = event {
                let request = scratch.head.request(!ends, &Limits::default());
                self.events.push(format!("{event:?} {request:?}"));
            } else {
                self.events.push(format!("{event:?}"));
            }
        }
        self.input = rest.to_vec();
        Ok(())
    }

    fn hear(&mut self, other: &mut Self) -> bool {
        let bytes = std::mem::take(&mut other.output);
        self.feed(&bytes).unwrap();
        !bytes.is_empty()
    }
}

fn decode(decoder: &mut Decoder, block: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    let on_field = |name: &[u8], value: &[u8]| fields.push((name.to_vec(), value.to_vec()));
    decoder.decode(block, &mut Vec::new(), on_field).ok()?;
    Some(fields)
}

#[test]
fn urgent_streams_go_first_and_only_incremental_ones_take_turns() {
    let (mut client, mut server) = (End::new(Role::Client), End::new(Role::Server));
    let priorities = ["u=5, i", "i=?1;x, u=5", "u=1", "u=1, i=?0", "u=9, other"];
    let ids = priorities.map(|priority| client.request(&[("priority", priority)], 0));
    server.hear(&mut client);
    // SETTINGS_INITIAL_WINDOW_SIZE is 65,535, and the connection's window 100,000.
    ids.iter()
        .for_each(|&id| server.send(id, &[(":status", "200")], 17_000));
    assert_eq!(server.pump(), [5, 5, 7, 7, 9, 9, 1, 3, 1, 3]);
}

#[test]
fn a_block_that_breaks_hpack_s_rules_is_corrupt() {
    for (block, why) in [
        (&b"\x80"[..], "index 0"),
        (b"\xbe", "an index past the table"),
        (b"\x3f\xe2\x1f", "a table of 4097 bytes"),
        (b"\x82\x20", "a size after a field"),
        (b"\x01\x81\x00", "padding of zeroes"),
        (b"\x01\x82\x07\xff", "a whole byte of padding"),
        (b"\x01\x84\xff\xff\xff\xff", "the end-of-string code"),
        (b"\x01\x7f\xff\xff\xff\xff\xff\x01", "an endless length"),
        (b"\x01\x02a", "a short string"),
    ] {
        assert_eq!(decode(&mut Decoder::default(), block), None, "{why}");
    }
}

#[test]
fn a_head_longer_than_a_frame_is_continued() {
    let (mut client, mut server) = (End::new(Role::Client), End::new(Role::Server));
    let long = "~".repeat(2 * MAX_PAYLOAD_BYTES);
    client.request(&[("cookie", "a=1"), ("long", &long), ("cookie", "b=2")], 0);
    server.hear(&mut client);
    assert!(server.events[0].contains(&long) && server.events[0].contains("a=1; b=2"));
}

fn field() -> impl Strategy<Value = Field> {
    let value = prop_oneof![
        prop::collection::vec(any::<u8>(), 0..40),
        // Text, so that the Huffman code is chosen, with any byte in it.
        ("[a-z ]{0,99}", any::<u8>())
            .prop_map(|(text, byte)| [text.as_bytes(), &[byte], b"e"].concat()),
    ];
    ("date|vary|[a-z-]{1,20}".prop_map(String::into_bytes), value)
}

fn conversation() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec((0..30usize, any::<bool>()), 1..4).prop_map(|requests| {
        let mut client = End::new(Role::Client);
        for (len, is_cancelled) in requests {
            let id = client.request(&[("content-length", &len.to_string())], len);
            client.pump();
            if is_cancelled {
                client
                    .connection
                    .reset(id, ErrorCode::CANCEL, &mut client.output);
            }
        }
        client.connection.go_away(&mut client.output);
        client.output
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, ..seeded() })]

    #[test]
    fn encoded_fields_decode_to_themselves(fields in prop::collection::vec(field(), 0..6)) {
        let mut block = Vec::new();
        fields.iter().for_each(|(name, value)| hpack::encode(name, value, &mut block));
        prop_assert_eq!(decode(&mut Decoder::default(), &block), Some(fields));
    }

    #[test]
    fn the_dynamic_table_keeps_the_newest_fields_that_fit(fields in prop::collection::vec(field(), 1..12)) {
        const SIZE: usize = 300;
        let (mut decoder, mut model) = (Decoder::default(), VecDeque::new());
        decode(&mut decoder, b"\x3f\x8d\x02").unwrap();
        for (name, value) in fields {
            let block = [&[0x40, name.len() as u8], &name[..], &[value.len() as u8], &value].concat();
            decode(&mut decoder, &block).unwrap();
            model.push_front((name, value));
            while model.iter().map(|(name, value)| name.len() + value.len() + 32).sum::<usize>() > SIZE {
                model.pop_back();
            }
            let all: Vec<u8> = (0xbe..).take(model.len()).collect();
            prop_assert_eq!(decode(&mut decoder, &all), Some(model.clone().into()));
            prop_assert_eq!(decode(&mut decoder, &[0xbe + all.len() as u8]), None);
        }
    }

    #[test]
    fn bodies_arrive_whole_in_both_directions_and_leave_no_stream(
        sizes in prop::collection::vec((1..200_000usize, 1..200_000usize), 1..5),
    ) {
        let (mut client, mut server) = (End::new(Role::Client), End::new(Role::Server));
        let ids: Vec<_> = sizes.iter().map(|&(up, _)| client.request(&[], up)).collect();
        server.hear(&mut client);
        ids.iter().zip(&sizes).for_each(|(&id, &(_, down))| server.send(id, &[(":status", "200")], down));
        while { client.pump(); server.pump(); client.hear(&mut server) | server.hear(&mut client) } {}
        let got = ids.iter().map(|id| (server.received[id], client.received[id]));
        prop_assert!(got.eq(sizes));
        prop_assert!(client.connection.streams().is_empty() && server.connection.streams().is_empty());
    }

    #[test]
    fn any_split_of_damaged_input_gives_the_same_result(input in damaged(conversation()), reads in read_sizes()) {
        let (mut whole, mut split) = (End::new(Role::Server), End::new(Role::Server));
        let (expected, mut rest, mut got) = (whole.feed(&input), &input[..], Ok(()));
        for read in reads.iter().cycle() {
            if rest.is_empty() || got.is_err() {
                break;
            }
            got = split.feed(rest.split_off(..rest.len().min(*read)).unwrap());
        }
        prop_assert_eq!((got, split.events, split.output), (expected, whole.events, whole.output));
    }
}
