//! Every function that crosses, in the order of `spinwire/abi.hpp`.

use crate::completion::*;
use crate::config::*;
use crate::endpoint::*;
use crate::failure::last_failure;
use crate::groups::*;
use crate::loans::*;
use crate::peers::*;
use crate::probe::*;
use crate::registration::*;
use crate::reports::*;
use crate::transfer::*;
use crate::views::*;
use crate::windows::*;

#[cxx::bridge(namespace = "spinwire::abi")]
pub(crate) mod ffi {
    #[namespace = "spinwire::detail"]
    #[repr(u8)]
    enum Answer {
        Failed,
        No,
        Yes,
    }

    #[namespace = "spinwire::detail"]
    unsafe extern "C++" {
        include!("spinwire/abi.hpp");

        #[namespace = "spinwire"]
        type Status = crate::types::Status;
        type Operation = crate::types::Operation;
        type Parked = crate::types::Parked;
        type Failure = crate::failure::Failure;
        type Text = crate::types::Text;
        type Access = crate::windows::Access;
        type Layout = crate::views::Layout;
        type Collective = crate::groups::Collective;
        type Answer;
        type Collector;
        type Gatherer;

        fn add(self: Pin<&mut Collector>, text: &Text, number: u64);
        unsafe fn gather(
            self: Pin<&mut Gatherer>,
            own: *const u8,
            all: *mut u8,
            len: usize,
        ) -> bool;
    }

    #[namespace = "spinwire::detail"]
    extern "Rust" {
        type Core;
        type Choices;
        type Registered;
        type OwnWindow;
        type PeerWindow;
        type Membership;
    }

    extern "Rust" {
        fn last_failure() -> *const Failure;
        fn version(out: Pin<&mut Collector>);

        unsafe fn config_copy(original: *const Choices) -> *mut Choices;
        unsafe fn config_free(config: *mut Choices);
        fn config_set(config: &mut Choices, name: &Text, value: &Text) -> bool;
        fn config_set_shared(config: &mut Choices, shared: bool);
        fn config_footprint(config: &Choices, size: u32, out: &mut usize) -> bool;
        fn config_settings(config: &Choices, out: Pin<&mut Collector>) -> bool;

        fn init(config: &Choices, standalone: bool) -> *mut Core;
        fn from_all_gather(
            config: &Choices,
            rank: u32,
            size: u32,
            by: Pin<&mut Gatherer>,
        ) -> *mut Core;
        fn close(core: &Core) -> bool;
        fn try_close(core: &Core) -> bool;
        fn abort(core: &Core, can_throw: bool) -> bool;
        unsafe fn release(core: *mut Core);
        fn rank(core: &Core) -> u32;
        fn size(core: &Core) -> u32;
        fn progress(core: &Core) -> Answer;
        fn barrier(core: &Core, timeout: i64) -> bool;
        fn fd(core: &Core, out: &mut i32) -> bool;
        fn arm(core: &Core) -> Answer;

        unsafe fn send(
            core: &Core,
            dest: u32,
            tag: u64,
            data: *const u8,
            len: usize,
            timeout: i64,
        ) -> bool;
        unsafe fn ssend(
            core: &Core,
            dest: u32,
            tag: u64,
            data: *const u8,
            len: usize,
            timeout: i64,
        ) -> bool;
        unsafe fn try_send(core: &Core, dest: u32, tag: u64, data: *const u8, len: usize)
        -> Answer;
        unsafe fn recv(
            core: &Core,
            source: u32,
            tag: u64,
            ignore: u64,
            data: *mut u8,
            len: usize,
            timeout: i64,
            out: *mut Status,
        ) -> bool;
        unsafe fn sendrecv(
            core: &Core,
            dest: u32,
            send_tag: u64,
            data: *const u8,
            len: usize,
            source: u32,
            tag: u64,
            ignore: u64,
            room: *mut u8,
            capacity: usize,
            timeout: i64,
            out: &mut Status,
        ) -> bool;
        unsafe fn isend(core: &Core, dest: u32, tag: u64, data: *const u8, len: usize) -> u64;
        unsafe fn issend(core: &Core, dest: u32, tag: u64, data: *const u8, len: usize) -> u64;
        unsafe fn irecv(
            core: &Core,
            source: u32,
            tag: u64,
            ignore: u64,
            data: *mut u8,
            len: usize,
        ) -> u64;

        unsafe fn send_view(core: &Core, dest: u32, tag: u64, data: &Layout, timeout: i64) -> bool;
        unsafe fn recv_view(
            core: &Core,
            source: u32,
            tag: u64,
            ignore: u64,
            room: &Layout,
            timeout: i64,
            out: &mut Status,
        ) -> bool;
        unsafe fn sendrecv_view(
            core: &Core,
            dest: u32,
            send_tag: u64,
            data: &Layout,
            source: u32,
            tag: u64,
            ignore: u64,
            room: &Layout,
            timeout: i64,
            out: &mut Status,
        ) -> bool;
        unsafe fn isend_view(core: &Core, dest: u32, tag: u64, data: &Layout) -> u64;
        unsafe fn irecv_view(core: &Core, source: u32, tag: u64, ignore: u64, room: &Layout)
        -> u64;

        unsafe fn test(operation: *mut Operation) -> Answer;
        unsafe fn wait(operation: *mut Operation, timeout: i64) -> bool;
        fn cancel(core: &Core, id: u64) -> Answer;
        unsafe fn abandon(core: *mut Core, id: u64);
        unsafe fn wait_in_turn(core: &Core, operations: *mut Operation, count: usize) -> usize;
        unsafe fn await_all(
            core: &Core,
            operations: *const Operation,
            count: usize,
            timeout: i64,
        ) -> bool;
        unsafe fn await_any(
            core: &Core,
            operations: *const Operation,
            count: usize,
            timeout: i64,
            index: &mut usize,
        ) -> bool;
        unsafe fn drain(core: &Core, ids: *mut u64, capacity: usize, count: &mut usize) -> bool;

        fn probe(
            core: &Core,
            source: u32,
            tag: u64,
            ignore: u64,
            timeout: i64,
            out: &mut Status,
        ) -> bool;
        fn try_probe(core: &Core, source: u32, tag: u64, ignore: u64, out: &mut Status) -> Answer;
        fn claim(
            core: &Core,
            source: u32,
            tag: u64,
            ignore: u64,
            timeout: i64,
            id: &mut u64,
            out: &mut Status,
        ) -> bool;
        fn try_claim(
            core: &Core,
            source: u32,
            tag: u64,
            ignore: u64,
            id: &mut u64,
            out: &mut Status,
        ) -> Answer;
        unsafe fn recv_claimed(
            core: *mut Core,
            id: u64,
            data: *mut u8,
            len: usize,
            out: &mut Status,
        ) -> bool;
        unsafe fn irecv_claimed(core: &Core, id: u64, data: *mut u8, len: usize) -> bool;
        unsafe fn discard(core: *mut Core, id: u64);

        unsafe fn loan(core: &Core, len: usize, timeout: i64, out: *mut Parked) -> bool;
        unsafe fn send_loan(
            core: &Core,
            dest: u32,
            tag: u64,
            loan: &mut Parked,
            timeout: i64,
        ) -> bool;
        unsafe fn isend_loan(core: &Core, dest: u32, tag: u64, loan: &mut Parked) -> u64;
        unsafe fn recv_loan(
            core: &Core,
            source: u32,
            tag: u64,
            ignore: u64,
            timeout: i64,
            message: *mut Parked,
            out: &mut Status,
        ) -> bool;
        unsafe fn give_back(loaned: &mut Parked);

        unsafe fn register_buffer(core: &Core, data: *const u8, len: usize) -> *mut Registered;
        unsafe fn deregister(registered: *mut Registered);

        unsafe fn window_open(
            core: &Core,
            allocates: bool,
            data: *mut *mut u8,
            len: usize,
            rights: u32,
        ) -> *mut OwnWindow;
        unsafe fn window_key(window: &OwnWindow, out: *mut u8);
        fn window_wait(
            window: &OwnWindow,
            source: u32,
            offset: usize,
            least: u64,
            timeout: i64,
            out: &mut u64,
        ) -> bool;
        unsafe fn window_close(window: *mut OwnWindow);
        unsafe fn attach(
            core: *mut Core,
            rank: u32,
            key: *const u8,
            timeout: i64,
            len: &mut usize,
        ) -> *mut PeerWindow;
        unsafe fn detach(remote: *mut PeerWindow);
        unsafe fn access(remote: &PeerWindow, access: &Access, timeout: i64, old: &mut u64)
        -> bool;
        unsafe fn start_access(remote: &PeerWindow, access: &Access) -> u64;

        unsafe fn world(core: *mut Core) -> *mut Membership;
        unsafe fn group_free(group: *mut Membership);
        fn group_rank(group: &Membership) -> u32;
        fn group_size(group: &Membership) -> u32;
        unsafe fn group_members(group: &Membership, out: *mut u32);
        fn group_explain(group: &Membership, out: Pin<&mut Collector>) -> bool;
        unsafe fn split(
            group: &Membership,
            color: i64,
            key: i64,
            timeout: i64,
            out: *mut *mut Membership,
        ) -> bool;
        unsafe fn subgroup(
            group: &Membership,
            ranks: *const u32,
            count: usize,
            timeout: i64,
        ) -> *mut Membership;
        fn shrink(group: &Membership, timeout: i64) -> *mut Membership;
        unsafe fn collective(group: &Membership, it: &Collective, timeout: i64) -> bool;
        unsafe fn start_collective(group: &Membership, it: &Collective) -> u64;
        unsafe fn group_send(
            group: &Membership,
            dest: u32,
            tag: u64,
            data: &Layout,
            timeout: i64,
        ) -> bool;
        unsafe fn group_recv(
            group: &Membership,
            source: u32,
            tag: u64,
            ignore: u64,
            room: &Layout,
            timeout: i64,
            out: &mut Status,
        ) -> bool;
        unsafe fn group_sendrecv(
            group: &Membership,
            dest: u32,
            send_tag: u64,
            data: &Layout,
            source: u32,
            tag: u64,
            ignore: u64,
            room: &Layout,
            timeout: i64,
            out: &mut Status,
        ) -> bool;
        fn group_probe(
            group: &Membership,
            source: u32,
            tag: u64,
            ignore: u64,
            timeout: i64,
            out: &mut Status,
        ) -> bool;
        unsafe fn group_isend(group: &Membership, dest: u32, tag: u64, data: &Layout) -> u64;
        unsafe fn group_irecv(
            group: &Membership,
            source: u32,
            tag: u64,
            ignore: u64,
            room: &Layout,
        ) -> u64;

        fn address(core: &Core, out: Pin<&mut Collector>) -> bool;
        fn address_parse(text: &Text, out: Pin<&mut Collector>) -> bool;
        fn address_from_host(host_and_port: &Text, key: &Text, out: Pin<&mut Collector>) -> bool;
        fn address_from_bytes(bytes: &Text, out: Pin<&mut Collector>) -> bool;
        fn address_to_bytes(text: &Text, out: Pin<&mut Collector>) -> bool;
        fn connect(core: &Core, address: &Text, timeout: i64, out: &mut u32) -> bool;
        fn connect_when_up(core: &Core, address: &Text, timeout: i64, out: &mut u32) -> bool;
        unsafe fn link(core: &Core, ranks: *const u32, count: usize, timeout: i64) -> bool;
        fn disconnect(core: &Core, rank: u32) -> bool;
        fn peer_event(core: &Core, timeout: i64, rank: &mut u32, kind: &mut u32) -> bool;
        fn try_peer_event(core: &Core, rank: &mut u32, kind: &mut u32) -> Answer;

        fn explain(core: &Core, rank: u32, out: Pin<&mut Collector>) -> bool;
        fn dump(core: &Core, out: Pin<&mut Collector>) -> bool;
        fn counters(core: &Core, out: Pin<&mut Collector>) -> bool;
        fn peer_counters(core: &Core, rank: u32, out: Pin<&mut Collector>) -> bool;
    }
}
