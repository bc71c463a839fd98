//! What an engine has done, per peer and in total.

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Running totals. They only grow.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        #[repr(C)]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            /// Every counter with its name.
            pub fn entries(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }

            pub(crate) fn plus(self, other: &Self) -> Self {
                Self { $($name: self.$name.wrapping_add(other.$name),)* }
            }
        }
    };
}

counters! {
    /// Messages sent.
    messages_sent,
    /// Their payload bytes.
    bytes_sent,
    /// Messages received.
    messages_received,
    /// The payload bytes delivered from them.
    bytes_received,
    /// Sent messages whose payload waited for a matching receive.
    rendezvous_sent,
    /// Received messages that were copied straight out of the sender's memory.
    pulled,
    /// Sent loans that stayed where they were.
    lent,
    /// Received messages that were read in their sender's loan.
    borrowed,
    /// Messages that arrived before a receive for them.
    arrived_unmatched,
    /// Times that sends had to wait because the peer had no room for unmatched messages.
    sends_starved,
    /// Times that the peer had to hold back sends because we had no room for them.
    peer_starved,
    /// Times that we had the peer list the sends that it was holding back.
    replays,
}

impl Counters {
    #[inline(always)]
    pub(crate) fn count_sent(&mut self, bytes: u64) {
        self.messages_sent += 1;
        self.bytes_sent = self.bytes_sent.wrapping_add(bytes);
    }

    #[inline(always)]
    pub(crate) fn count_received(&mut self, bytes: u64) {
        self.messages_received += 1;
        self.bytes_received = self.bytes_received.wrapping_add(bytes);
    }
}
