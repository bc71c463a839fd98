//! Attaching a window on one host. The target passes a control page over the link's socket, and
//! with it the window's own memory if that was allocated.

use std::io;
use std::os::fd::AsFd;

use spinwire_engine::PeerId;
use spinwire_engine::window::WRITE;

use super::Shm;
use super::control::{self, Control, Standing};
use super::errand::{Reply, Served};
use super::reach::{Copied, Errand, Mapped};
use crate::sys::{Mapping, describe_failure};
use crate::transport::attaching::{Attaching, Attachment, Grant, Granted, Way};

// The first word of a grant. The second is the window's address.
const MAPPED: u64 = 1;
const COPIED: u64 = 2;

impl Shm {
    pub fn has_link(&mut self, peer: PeerId) -> bool {
        self.link(peer).is_some()
    }

    /// Says whether the ring took it.
    #[inline]
    pub fn ask(&mut self, peer: PeerId, errand: &Errand) -> bool {
        self.unpark(peer);
        self.link(peer).is_some_and(|link| {
            link.send(errand.header, errand.payload()) == spinwire_engine::Sent::Done
        })
    }

    /// The latest reply to an errand.
    #[inline(always)]
    pub fn reply(&mut self, peer: PeerId) -> Option<&Reply> {
        Some(&self.link(peer)?.errands.reply)
    }
}

impl Attaching for Shm {
    fn propose(&mut self, attachment: Attachment) -> Result<u64, String> {
        self.link(attachment.peer)
            .into_iter()
            .for_each(|link| link.parcels.expect(attachment.number));
        Ok(1)
    }

    fn accept(
        &mut self,
        Attachment { peer, number, .. }: Attachment,
        [kind, address, _]: [u64; 3],
        len: u64,
        rights: u8,
    ) -> Result<Way, String> {
        // They were sent before the grant.
        while self.link(peer).is_some_and(|link| link.parcels.awaits(number))
            && self.read_socket(peer)
        {}
        let link = self.link(peer).ok_or("the link has ended")?;
        let failed = |cause| describe_failure("map the window", &cause);
        let mut files = link.parcels.take(number).into_iter();
        let mut next_file = || files.next().unwrap_or(Err(io::ErrorKind::NotFound.into()));
        let control = next_file().and_then(Control::attach).map_err(failed)?;
        if kind == MAPPED {
            let map = |file| Mapping::of_peer(file, len as usize, rights & WRITE != 0);
            let mapping = next_file().and_then(map).map_err(failed)?;
            return Ok(Way::Mapped(Mapped::new(mapping, control, len, rights)));
        }
        let target = link
            .process()
            .map_err(|cause| format!("process_vm_readv cannot reach it ({cause})"))?;
        Ok(Way::Copied(Copied::new(control, number, address, target.clone())))
    }

    fn abandon(&mut self, number: u32) {
        self.links.iter_mut().flatten().for_each(|link| drop(link.parcels.take(number)));
    }

    fn grant(&mut self, attachment: Attachment, window: Granted<'_>, _: u64) -> io::Result<Grant> {
        let (Attachment { peer, number, window: name }, memory) = (attachment, window.memory);
        let link = self.link(peer).ok_or(io::ErrorKind::NotConnected)?;
        let place = link.errands.place(number).err().ok_or(io::ErrorKind::AlreadyExists)?;
        // Without its PID we could not tell that a copier is stopped.
        let denied = |_| io::Error::from_raw_os_error(libc::EPERM);
        let origin =
            window.file.is_none().then(|| link.process().cloned().map_err(denied)).transpose()?;
        let page = Mapping::reserve_shared(control::BYTES)?;
        let control = Control::attach(&page)?;
        link.send_parcel(number, &Vec::from_iter([page.as_fd()].into_iter().chain(window.file)))?;
        let words = match origin {
            None => [MAPPED, 0, 0],
            Some(_) => [COPIED, memory.start().expose_provenance() as u64, 0],
        };
        link.errands
            .served
            .insert(place, Served { number, window: name, memory, control, origin, errands: 0 });
        Ok(Grant { words, has_own_atomics: false })
    }

    fn release(&mut self, attachment: Attachment) {
        if let Some(link) = self.link(attachment.peer)
            && let Ok(place) = link.errands.place(attachment.number)
        {
            link.errands.served.remove(place).end(Standing::Revoked);
        }
    }

    fn withdraw(&mut self, window: u64) {
        for link in self.links.iter_mut().flatten() {
            let ended = link.errands.served.extract_if(.., |served| served.window == window);
            ended.for_each(|mut served| served.end(Standing::Revoked));
        }
    }
}
