//! What an engine has done, per peer and in total.

macro_rules! counters {
    ($($part:ident { $($(#[$doc:meta])* $name:ident,)* })*) => {
        /// Running totals. They only grow.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        #[repr(C)]
        pub struct Counters {
            $($($(#[$doc])* pub $name: u64,)*)*
        }

        impl Counters {
            /// Every counter with its name.
            pub fn entries(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$($((stringify!($name), self.$name),)*)*].into_iter()
            }
        }

        $(
            /// Those of the counters that are kept together.
            #[derive(Clone, Copy, Default)]
            #[repr(C)]
            pub struct $part {
                $($(#[$doc])* pub $name: u64,)*
            }

            impl $part {
                pub(crate) fn added_to(&self, total: Counters) -> Counters {
                    Counters { $($name: total.$name.wrapping_add(self.$name),)* ..total }
                }
            }
        )*
    };
}

counters! {
    MessageCounts {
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
    AccessCounts {
        /// Puts to the peer's windows.
        puts,
        /// Their bytes.
        bytes_put,
        /// Gets from the peer's windows.
        gets,
        /// Their bytes.
        bytes_got,
        /// Atomics on the peer's windows.
        atomics,
        /// The peer's ranges, signals and atomics that came in frames, and so waited for a call here.
        accesses_served,
    }
}

impl MessageCounts {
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

impl AccessCounts {
    /// Counts a put that has ended.
    #[inline(always)]
    pub fn count_put(&mut self, bytes: u64) {
        self.puts += 1;
        self.bytes_put = self.bytes_put.wrapping_add(bytes);
    }

    /// Counts a get that has ended.
    #[inline(always)]
    pub fn count_get(&mut self, bytes: u64) {
        self.gets += 1;
        self.bytes_got = self.bytes_got.wrapping_add(bytes);
    }
}
