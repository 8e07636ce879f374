//! zstd: when it is used, and what a hostile frame can do.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::raw::*;
use crate::support::*;

/// A zstd frame, by RFC 8878, that claims one size and holds `blocks` runs of 128 KiB.
fn bomb(claimed: Option<u64>, blocks: u32) -> Vec<u8> {
    let mut bytes = vec![0x28, 0xb5, 0x2f, 0xfd, if claimed.is_some() { 0xc0 } else { 0 }, 0x38];
    bytes.extend(claimed.into_iter().flat_map(u64::to_le_bytes));
    for block in 1..=blocks {
        // Three bytes of header, and the zero to repeat.
        bytes.extend(((1 << 17 << 3) | (1 << 1) | u32::from(block == blocks)).to_le_bytes());
    }
    bytes
}

#[tokio::test]
async fn each_end_compresses_what_gains_from_it_if_it_was_told_to() {
    let mut noise = vec![0; 100 * KIB];
    SmallRng::seed_from_u64(1).fill_bytes(&mut noise);
    let noise = Note { data: noise.into(), ..note(0) };
    for (request, gains) in
        [(sized(511), false), (sized(4 * KIB), true), (sized(MIB), true), (noise, false)]
    {
        let size = spanwire::prost::Message::encoded_len(&request) as i64;
        for client_compresses in [true, false] {
            let test = begin();
            let channel = match client_compresses {
                true => server(lab()).local().map(on_wire).unwrap().compress(),
                false => server(lab()).compress().local().map(on_wire).unwrap(),
            };
            let client: LabClient = channel.connect().unwrap();
            assert!(client.one(request.clone()).await == Ok(request.clone()));
            let span = test.spans().await.remove(0);
            let shrank = |key| span.attribute(key).unwrap().as_int().unwrap() < size;
            let expected = [gains && client_compresses, gains && !client_compresses];
            assert_eq!([keys::REQUEST_SIZE, keys::RESPONSE_SIZE].map(shrank), expected);
        }
    }
}

#[tokio::test]
async fn a_peer_that_cannot_read_zstd_gets_none() {
    let (_test, served) = (begin(), start(server(lab()).compress()).await);
    for (features, flags) in [(0, FREE | LAST), (1, FREE | LAST | ZSTD)] {
        let mut raw = Raw::client(&served, Hello { features, ..hello() }).await;
        raw.send(call(1, sized(4 * KIB))).await;
        assert_eq!(raw.expect(1, MESSAGE).await.flags, flags);
    }
}

#[tokio::test]
async fn a_small_message_that_would_inflate_to_a_gigabyte_is_refused() {
    let (_test, served) = (begin(), serve(lab()).await);
    let mut raw = Raw::client(&served, hello()).await;
    let cases = [
        (Some(1000 << 20), "request of 1000 MiB exceeds the server's 8 MiB limit"),
        (Some(u64::MAX >> 1), "exceeds the server's 8 MiB limit"),
        (Some(1 << 20), "cannot decompress the request"),
        (None, "cannot decompress the request: it is no zstd frame with a content size"),
    ];
    for (id, (claimed, problem)) in (1..).zip(cases) {
        let message = frame(id, MESSAGE, FREE | LAST | ZSTD, &bomb(claimed, 8000));
        raw.send([Open::of("One").on(id), message].concat()).await;
        assert_has(&raw.expect(id, END).await.decode::<End>().message, problem);
    }
    // An honest one is inflated, which shows that the frames above are sound.
    let honest = frame(9, MESSAGE, FREE | LAST | ZSTD, &bomb(Some(1 << 20), 8));
    raw.send([Open::of("One").on(9), honest].concat()).await;
    assert_has(&raw.expect(9, END).await.decode::<End>().message, "cannot decode the request");
}

#[tokio::test]
async fn requests_count_against_the_servers_buffers_at_their_inflated_size() {
    let mut noise = vec![0; 100 * KIB];
    SmallRng::seed_from_u64(1).fill_bytes(&mut noise);
    // One travels as a single frame, and the other in fragments.
    for mut data in [Vec::new(), noise] {
        data.resize(900 * KIB, 0);
        let request = Note { data: data.into(), ..note(0) };
        let (_test, [entered, release]) = (begin(), Count::many());
        // One connection may fill half of this.
        let server = server(held(entered, release)).max_message_size(MIB).max_buffered(6 * MIB);
        let channel = server.local().map(on_wire).unwrap().compress().max_attempts(1);
        let client: LabClient = channel.connect().unwrap();
        let running = [(); 3].map(|()| tokio::spawn(client.one(request.clone())));
        entered.reaches(3).await;
        tokio::select! {
            refused = client.one(request.clone()) => assert_has(&error(refused), "buffers are full"),
            () = entered.reaches(4) => panic!("a fourth request was inflated"),
        }
        release.add();
        for call in running {
            assert_eq!(code(call.await.unwrap()), Code::Ok);
        }
        assert_eq!(code(client.one(request).await), Code::Ok);
    }
}

#[tokio::test]
async fn a_stream_needs_room_for_only_one_inflated_message() {
    let (_test, server) = (begin(), server(lab()).max_message_size(MIB).max_buffered(3 * MIB));
    let client: LabClient = server.local().map(on_wire).unwrap().compress().connect().unwrap();
    let zeros = Note { data: vec![0; 900 * KIB].into(), ..note(0) };
    assert_eq!(client.up(stream::repeat(zeros).take(20)).await, Ok(note(20 * 900 * KIB as u64)));
}

#[tokio::test]
async fn a_client_refuses_such_a_reply_too() {
    let (_test, server) = (begin(), RawServer::new());
    let call = tokio::spawn(server.client().one(note(0)));
    let mut raw = server.accept(hello()).await;
    raw.request(1).await;
    raw.send(frame(1, MESSAGE, FREE | LAST | ZSTD, &bomb(Some(1000 << 20), 8000))).await;
    assert_has(&error(call.await.unwrap()), "RESOURCE_EXHAUSTED: reply of 1000 MiB exceeds");
}
