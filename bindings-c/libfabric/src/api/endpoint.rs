//! Opening, binding and closing an endpoint, and its options.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use spinwire_fabric_abi::*;

use super::address_vector::write_name;
use super::object::{Object, REFUSALS, allow_flags, closed_by, head, refusing, status, table};
use super::{atomic, info, receive, rma, send};
use crate::Result;
use crate::library::refuse;
use crate::offer::{ONE_SIDED, RECEIVE_FLAGS, REMOTE, SEND_FLAGS};
use crate::state::{Port, Side, State};

static BASE: fi_ops = fi_ops { bind: Some(bind), control: Some(control), ..closed_by(close) };
static OPS: fi_ops_ep = fi_ops_ep {
    cancel: Some(cancel),
    getopt: Some(get_option),
    setopt: Some(set_option),
    ..refusing()
};
static NAMING: fi_ops_cm = fi_ops_cm { getname: Some(name), ..refusing() };
static UNTAGGED: fi_ops_msg = fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
    recv: Some(receive::recv),
    recvv: Some(receive::recvv),
    recvmsg: Some(receive::recvmsg),
    send: Some(send::send),
    sendv: Some(send::sendv),
    sendmsg: Some(send::sendmsg),
    inject: Some(send::inject),
    senddata: Some(send::senddata),
    injectdata: Some(send::injectdata),
};
static TAGGED: fi_ops_tagged = fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv: Some(receive::trecv),
    recvv: Some(receive::trecvv),
    recvmsg: Some(receive::trecvmsg),
    send: Some(send::tsend),
    sendv: Some(send::tsendv),
    sendmsg: Some(send::tsendmsg),
    inject: Some(send::tinject),
    senddata: Some(send::tsenddata),
    injectdata: Some(send::tinjectdata),
};

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    info: *mut fi_info,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain is open, `info` is valid, and `out` is writable.
    status(|| unsafe {
        let (domain, wanted) = (Object::at(domain), info::read(info));
        allow_flags(c"fi_endpoint", wanted.tx.op_flags, SEND_FLAGS)?;
        allow_flags(c"fi_endpoint", wanted.rx.op_flags, RECEIVE_FLAGS)?;
        let place = info::place_in(&wanted.info)
            .map_err(|why| refuse(FI_EINVAL, c"fi_endpoint", format_args!("{why}")))?;
        let port = Port::open(wanted.info.caps, place, wanted.tx.op_flags, wanted.rx.op_flags)?;
        let index = domain.control(|state, _| {
            state.regions.open_on(&port).map(|()| state.ports.insert(Box::new(port)))
        })?;
        let endpoint = fid_ep {
            fid: head(FI_CLASS_EP, context, &BASE),
            ops: table(&OPS),
            cm: table(&NAMING),
            msg: table(&UNTAGGED),
            tagged: table(&TAGGED),
            rma: table(&rma::OPS),
            atomic: table(&atomic::OPS),
            collective: table(&REFUSALS).cast(),
        };
        *out = Object::create(endpoint, &domain.domain, index);
        Ok(())
    })
}

/// # Safety
/// `fid` must be that of an open endpoint.
unsafe fn endpoint<'a>(fid: *mut fid) -> &'a Object<fid_ep> {
    // SAFETY: as promised.
    unsafe { Object::at(fid.cast()) }
}

unsafe extern "C" fn close(fid: *mut fid) -> c_int {
    // SAFETY: this table is an endpoint's.
    unsafe {
        Object::<fid_ep>::close(fid, |state, port| {
            state.ports.remove(port).ok_or(FI_EINVAL)?.close(|| state.progress());
            Ok(())
        })
    }
}

unsafe extern "C" fn bind(fid: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: both are open objects of ours, and the class tells the type.
    status(|| unsafe {
        let class = other.as_ref().ok_or(FI_EINVAL)?.fclass;
        let (domain, index) = match class {
            FI_CLASS_EQ => return Ok(()),
            FI_CLASS_AV => place_of::<fid_av>(other),
            FI_CLASS_CQ => place_of::<fid_cq>(other),
            FI_CLASS_CNTR => place_of::<fid_cntr>(other),
            _ => return Err(FI_EINVAL),
        };
        if domain != Arc::as_ptr(&endpoint(fid).domain) {
            return Err(FI_EDOMAIN);
        }
        endpoint(fid).control(|state, port| match class {
            FI_CLASS_AV => state.bind_book(port, index),
            _ => bind_reports(&mut state.ports[port], class, index, flags),
        })
    })
}

/// # Safety
/// `fid` must be that of an open object with this head.
unsafe fn place_of<Head>(fid: *mut fid) -> (*const super::object::Domain, usize) {
    // SAFETY: as promised.
    let object = unsafe { Object::<Head>::at(fid.cast()) };
    (Arc::as_ptr(&object.domain), object.index)
}

fn bind_reports(port: &mut Port, class: usize, index: usize, flags: u64) -> Result {
    let is_queue = class == FI_CLASS_CQ;
    // Counting what peers do takes `FI_RMA_EVENT`, unless they can do nothing.
    let access = FI_READ | FI_WRITE | if port.caps & ONE_SIDED == 0 { REMOTE } else { 0 };
    let extra = if is_queue { FI_SELECTIVE_COMPLETION } else { access };
    allow_flags(c"fi_ep_bind", flags, FI_SEND | FI_RECV | extra)?;
    let Port { tx, rx, read_counter, write_counter, .. } = port;
    let places = [
        (FI_SEND, if is_queue { &mut tx.queue } else { &mut tx.counter }),
        (FI_RECV, if is_queue { &mut rx.queue } else { &mut rx.counter }),
        (FI_READ, read_counter),
        (FI_WRITE, write_counter),
    ];
    if places.iter().any(|(kind, place)| flags & kind != 0 && place.is_some()) {
        return Err(refuse(FI_EINVAL, c"fi_ep_bind", format_args!("that side is bound")));
    }
    places.into_iter().filter(|(kind, _)| flags & kind != 0).for_each(|(_, it)| *it = Some(index));
    for (kind, side) in [(FI_SEND, tx), (FI_RECV, rx)] {
        if is_queue && flags & (kind | FI_SELECTIVE_COMPLETION) == kind {
            side.forced_flags = FI_COMPLETION;
        }
    }
    Ok(())
}

fn enable(state: &mut State, port: usize) -> Result {
    let port = &state.ports[port];
    let is_unheard = |direction, side: &Side| {
        port.caps & direction != 0 && side.queue.is_none() && side.counter.is_none()
    };
    if is_unheard(FI_SEND, &port.tx) || is_unheard(FI_RECV, &port.rx) {
        return Err(FI_ENOCQ);
    }
    port.book.map(drop).ok_or(FI_ENOAV)
}

/// `flags` names a side, and gives or takes its default flags.
fn default_flags(port: &mut Port, flags: &mut u64, sets: bool) -> Result {
    let (side, allowed) = match *flags & (FI_SEND | FI_RECV) {
        FI_SEND => (&mut port.tx, SEND_FLAGS),
        FI_RECV => (&mut port.rx, RECEIVE_FLAGS),
        _ => return Err(FI_EINVAL),
    };
    if sets {
        allow_flags(c"fi_control", *flags, allowed | FI_SEND | FI_RECV)?;
        side.default_flags = *flags & allowed;
        port.set_transmit_flags(port.tx.default_flags);
    } else {
        *flags = side.default_flags;
    }
    Ok(())
}

unsafe extern "C" fn control(fid: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the endpoint is open, and these commands take a pointer to flags.
    status(|| unsafe {
        endpoint(fid).control(|state, port| match command {
            FI_ENABLE => enable(state, port),
            FI_GETOPSFLAG | FI_SETOPSFLAG => {
                let flags = argument.cast::<u64>().as_mut().ok_or(FI_EINVAL)?;
                default_flags(&mut state.ports[port], flags, command == FI_SETOPSFLAG)
            }
            _ => Err(FI_ENOSYS),
        })
    })
}

unsafe extern "C" fn cancel(fid: *mut fid, context: *mut c_void) -> isize {
    // SAFETY: the endpoint is open.
    let endpoint = unsafe { endpoint(fid) };
    status(|| {
        endpoint.with(|state, port| state.ports[port].cancel(&mut state.reports, context));
        Ok(())
    }) as isize
}

fn check_option(level: c_int, option: c_int, len: usize) -> Result {
    match (level, option) {
        (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV) if len >= size_of::<usize>() => Ok(()),
        (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV) => Err(FI_ETOOSMALL),
        _ => Err(FI_ENOPROTOOPT),
    }
}

unsafe extern "C" fn get_option(
    fid: *mut fid,
    level: c_int,
    option: c_int,
    out: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: the endpoint is open, and `out` has `*len` bytes.
    status(|| unsafe {
        check_option(level, option, *len)?;
        let value = endpoint(fid).control(|state, port| state.ports[port].min_multi_recv);
        out.cast::<usize>().write_unaligned(value);
        *len = size_of::<usize>();
        Ok(())
    })
}

unsafe extern "C" fn set_option(
    fid: *mut fid,
    level: c_int,
    option: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the endpoint is open, and `value` has `len` bytes.
    status(|| unsafe {
        check_option(level, option, len)?;
        let value = value.cast::<usize>().read_unaligned();
        endpoint(fid).control(|state, port| state.ports[port].min_multi_recv = value);
        Ok(())
    })
}

unsafe extern "C" fn name(fid: *mut fid, out: *mut c_void, len: *mut usize) -> c_int {
    // SAFETY: the endpoint is open, and `out` has `*len` bytes.
    status(|| unsafe {
        let address = endpoint(fid).control(|state, port| state.ports[port].address())?;
        write_name(&address, out, len).then_some(()).ok_or(FI_ETOOSMALL)
    })
}
