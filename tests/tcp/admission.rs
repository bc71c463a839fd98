//! A stray caller costs only its own connection.

use std::io::{ErrorKind::*, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use spinwire::{Address, ErrorKind};
use spinwire_tests::*;

use crate::*;

/// The start of a handshake message of wire version 999, with no body.
const OTHER_VERSION: &[u8] = b"spinwire\xe7\x03\x00\x00";

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| processes(&format!("admission::{name}"), 2, body);
    vec![
        case("junk", |me| before_a_good_client(me, junk)).set("handshake_timeout", "1h"),
        case("silence", |me| before_a_good_client(me, silence)).set("handshake_timeout", "300ms"),
        case("wrong_key", |me| before_a_good_client(me, wrong_key)),
        case("a_changed_handshake_is_refused", |me| before_a_good_client(me, meddler)),
        case("waiting_for_a_server", waiting_for_a_server),
        case("other_version", |me| before_a_good_client(me, other_version)),
        case("half_open_limit", |me| before_a_good_client(me, crowd))
            .set("guests", 10)
            .set("handshake_timeout", "1h"),
        case("dialer_that_rarely_calls", dialer_that_rarely_calls)
            .set("handshake_timeout", "150ms"),
    ]
}

/// What `stray` gives stays open while a good client is served.
fn before_a_good_client<T>(me: &Member, stray: fn(&Member) -> T) {
    if me.rank == 0 {
        let ep = open_server();
        me.meet();
        let client = serve(me, &ep);
        assert_eq!(ep.peer_event(patience()).unwrap().rank, client, "a stray caller was admitted");
    } else {
        me.meet();
        let _open = stray(me);
        visit(me, &me.standalone(), &server_address());
    }
}

fn call(bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(SERVER).unwrap();
    stream.set_read_timeout(patience()).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

/// What the server says before it hangs up.
#[track_caller]
fn last_words(mut stream: &TcpStream) -> Vec<u8> {
    let mut words = Vec::new();
    let ending = stream.read_to_end(&mut words).map_err(|error| error.kind());
    assert!(matches!(ending, Ok(_) | Err(ConnectionReset)), "it did not hang up: {ending:?}");
    words
}

fn junk(_: &Member) {
    let (too_long, not_json) = (b"spinwire\x02\x00\xff\xff", b"spinwire\x02\x00\x02\x00{]");
    for junk in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"\0", &[0xff; 4096], too_long, not_json] {
        assert_eq!(last_words(&call(junk)), b"");
    }
}

fn silence(_: &Member) {
    for start in [&b""[..], b"spinw"] {
        let called = Instant::now();
        assert_eq!(last_words(&call(start)), b"");
        assert!(called.elapsed().as_millis() >= 300, "it was dropped early");
    }
}

fn wrong_key(me: &Member) {
    let wrong = "incorrect horse battery staple";
    let address = Address::from_host(SERVER, wrong).unwrap();
    let error = assert_fails(me.standalone().connect(&address, patience()), ErrorKind::PeerLost);
    assert_says(&error, &[SERVER, "different keys"]);
    assert!(!error.to_string().contains("horse"));
}

fn other_version(me: &Member) {
    assert!(last_words(&call(OTHER_VERSION)).starts_with(b"spinwire\x02\x00"));

    let newer = TcpListener::bind("127.0.0.1:7000").unwrap();
    let newer = std::thread::spawn(move || {
        let mut stream = newer.accept().unwrap().0;
        stream.write_all(OTHER_VERSION).unwrap();
        last_words(&stream)
    });
    let address = Address::from_host("127.0.0.1:7000", KEY).unwrap();
    let error = assert_fails(me.standalone().connect(&address, patience()), ErrorKind::PeerLost);
    assert_says(error, &["wire version 999 and we speak 2"]);
    assert_says(String::from_utf8_lossy(&newer.join().unwrap()), &["Hello"]);
}

fn crowd(_: &Member) -> Vec<TcpStream> {
    const LIMIT: usize = 64 + 1 + 10;
    let callers: Vec<_> = (0..LIMIT + 20).map(|_| call(b"")).collect();
    callers[..20].iter().for_each(|oldest| assert_eq!(last_words(oldest), b""));
    for mut kept in &callers[20..] {
        kept.set_nonblocking(true).unwrap();
        assert_eq!(kept.read(&mut [0]).unwrap_err().kind(), WouldBlock);
    }
    callers
}

/// Its connection is made only after the call that dialled, and the server has given up on it
/// before the next.
fn dialer_that_rarely_calls(me: &Member) {
    if me.rank == 0 {
        let ep = open_server();
        me.meet();
        serve(me, &ep);
        return;
    }
    shell("tc qdisc add dev eth0 root tbf rate 1mbit burst 2000 limit 100000");
    let (ep, noise) = (me.standalone(), UdpSocket::bind("10.77.0.2:0").unwrap());
    me.meet();
    let server = ep.raw().add_peer(&server_address()).unwrap();
    let _wanted = ep.start(server, Message::new(9, 0));
    me.until("the link", || {
        compute(300);
        // These keep the next packet waiting for some 30 ms.
        (0..4).for_each(|_| _ = noise.send_to(&[0; 1400], SERVER).unwrap());
        ep.progress().unwrap();
        ep.explain(server).unwrap().transport()
    });
    visit(me, &ep, &server_address());
}

/// Passes a connection on to the server, changing `from` to `to` in one direction's handshake.
fn relay(proxy: &TcpListener, towards_server: bool, (from, to): (&str, &str)) {
    let (client, server) = (proxy.accept().unwrap().0, call(b""));
    let pass = |mut source: &TcpStream, mut sink: &TcpStream, changes: bool| {
        let mut prefix = [0; 12];
        while source.read_exact(&mut prefix).is_ok() && prefix.starts_with(b"spinwire") {
            let mut body = vec![0; u16::from_le_bytes([prefix[10], prefix[11]]).into()];
            source.read_exact(&mut body).unwrap();
            let body = String::from_utf8(body).unwrap();
            let body = if changes { body.replacen(from, to, 1) } else { body };
            prefix[10..].copy_from_slice(&(body.len() as u16).to_le_bytes());
            _ = sink.write_all(&[&prefix[..], body.as_bytes()].concat());
        }
        _ = sink.shutdown(Shutdown::Both);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pass(&client, &server, towards_server));
        pass(&server, &client, !towards_server);
    });
}

/// It has no key, and changes the facts that choose a transport, or the result of a step.
fn meddler(me: &Member) {
    let proxy = TcpListener::bind("127.0.0.1:7001").unwrap();
    let address = Address::from_host("127.0.0.1:7001", KEY).unwrap();
    let lies = [
        (r#""exclusions":{"#, r#""exclusions":{"x":"y","#),
        (r#""name":""#, r#""name":"x"#),
        (r#"{"Ok":null}"#, r#"{"Err":"no"}"#),
    ];
    for (lie, towards_server) in lies.into_iter().flat_map(|lie| [(lie, true), (lie, false)]) {
        let error = std::thread::scope(|scope| {
            scope.spawn(|| relay(&proxy, towards_server, lie));
            assert_fails(me.standalone().connect(&address, patience()), ErrorKind::PeerLost)
        });
        assert_says(error, &["something between them changed it"]);
    }
}

fn waiting_for_a_server(me: &Member) {
    if me.rank == 0 {
        me.hear("waiting");
        compute(300);
        serve(me, &open_server());
        return;
    }
    let (ep, brief) = (me.standalone(), Some(Duration::from_millis(50)));
    let error = assert_fails(ep.connect_when_up(&server_address(), brief), ErrorKind::Timeout);
    assert_says(error, &[SERVER, "nothing listens there"]);
    me.tell("waiting", "");
    let wrong = Address::from_host(SERVER, "incorrect horse battery staple").unwrap();
    let error = assert_fails(ep.connect_when_up(&wrong, patience()), ErrorKind::PeerLost);
    assert_says(error, &["different keys"]);
    ep.connect_when_up(&server_address(), patience()).unwrap();
    visit(me, &ep, &server_address());
}
