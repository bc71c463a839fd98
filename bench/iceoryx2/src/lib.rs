//! One publisher and one subscriber in each of two processes. Any failure aborts.

use std::cell::RefCell;
use std::mem::MaybeUninit;

use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::*;
use iceoryx2::sample::Sample;
use iceoryx2::sample_mut_uninit::SampleMutUninit;

const LONGEST: usize = 64 << 20;

struct Ports {
    outgoing: Option<SampleMutUninit<ipc::Service, [MaybeUninit<u8>], ()>>,
    incoming: Option<Sample<ipc::Service, [u8], ()>>,
    publisher: Publisher<ipc::Service, [u8], ()>,
    subscriber: Subscriber<ipc::Service, [u8], ()>,
    _node: Node<ipc::Service>,
}

thread_local! {
    static PORTS: RefCell<Option<Ports>> = const { RefCell::new(None) };
}

fn with<T>(call: impl FnOnce(&mut Ports) -> T) -> T {
    PORTS.with_borrow_mut(|ports| call(ports.as_mut().unwrap()))
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_start(rank: i32) {
    set_log_level(LogLevel::Error);
    let mut config = Config::default();
    // A run has a /dev/shm of its own, so nothing is left behind.
    config.global.set_root_path(&Path::new(b"/dev/shm/iceoryx2").unwrap());
    let node = NodeBuilder::new().config(&config).create::<ipc::Service>().unwrap();
    let service = |receiver: i32| {
        let name = ServiceName::new(&format!("to-{receiver}")).unwrap();
        let builder = node.service_builder(&name).publish_subscribe::<[u8]>();
        let builder = builder.max_publishers(1).max_subscribers(1).history_size(0);
        builder.payload_alignment(Alignment::new(64).unwrap()).open_or_create().unwrap()
    };
    let (inbound, outbound) = (service(rank), service(1 - rank));
    let subscriber = inbound.subscriber_builder().create().unwrap();
    while outbound.dynamic_config().number_of_subscribers() == 0 {
        std::thread::yield_now();
    }
    let publisher = outbound.publisher_builder().initial_max_slice_len(LONGEST).create().unwrap();
    PORTS.set(Some(Ports { outgoing: None, incoming: None, publisher, subscriber, _node: node }));
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_stop() {
    // A publisher that goes at once takes its last message with it.
    std::thread::sleep(std::time::Duration::from_millis(100));
    PORTS.set(None);
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_loan(len: usize) -> *mut MaybeUninit<u8> {
    with(|ports| {
        let sample = ports.publisher.loan_slice_uninit(len).unwrap();
        ports.outgoing.insert(sample).payload_mut().as_mut_ptr()
    })
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_send() {
    // SAFETY: the driver has written every byte.
    with(|ports| unsafe { ports.outgoing.take().unwrap().assume_init() }.send().unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_receive() -> *const u8 {
    with(|ports| {
        loop {
            if let Some(sample) = ports.subscriber.receive().unwrap() {
                return ports.incoming.insert(sample).payload().as_ptr();
            }
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn iceoryx2_release() {
    with(|ports| ports.incoming = None);
}
