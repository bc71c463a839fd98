//! Members of one group in one thread. A send ends only once its receive is posted, as a long one
//! does, so an algorithm that counts on buffering deadlocks here.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Waker};

use fastrand::Rng;
use spinwire_engine::collective::{Board, Desk, Hosts, Limits, Member, State, Vectors};
use spinwire_engine::layout::Spread;

pub type Task<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

/// Small enough that a few hundred bytes take every algorithm through several pieces.
pub const TINY: Limits = Limits { ride: 128, short: 128, link: 128, segment: 384, cell: 384 };

#[derive(Default)]
pub struct Node {
    pub desk: Desk,
    boards: Vec<*mut u8>,
    steps: Cell<u32>,
    publications: Cell<u32>,
    is_in_place: Cell<bool>,
    tables: Vec<Cell<usize>>,
    scratch: Vec<Cell<u8>>,
}

pub struct Network {
    pub nodes: Vec<Node>,
    pub limits: Limits,
    table: Vec<u32>,
    hosts: usize,
    _boards: Vec<Vec<Line>>,
}

#[derive(Clone, Copy)]
#[repr(align(128))]
struct Line(#[expect(dead_code, reason = "it is used by pointer")] [u8; 128]);

/// What one run has cost.
#[derive(Default)]
pub struct Cost {
    /// The longest chain of messages, each of which had to wait for the one before.
    pub rounds: usize,
    /// By host, to and from other hosts.
    pub sent: Vec<usize>,
    pub received: Vec<usize>,
}

pub fn spread(bytes: &[Cell<u8>]) -> Spread<'_> {
    // SAFETY: cells may be written through a shared reference.
    unsafe { Spread::from_raw(bytes.as_ptr().cast_mut().cast(), bytes.len()) }
}

pub fn zeros(len: usize) -> Vec<Cell<u8>> {
    // SAFETY: a cell has the layout of its value. This way the pages stay untouched.
    unsafe { std::mem::transmute(vec![0u8; len]) }
}

impl Network {
    /// `places` has a number for each member's host.
    pub fn new(places: &[usize], limits: Limits) -> Self {
        let (size, first) =
            (places.len(), |member| places.iter().position(|&it| it == places[member]));
        let mut table = vec![0; Hosts::table_len(size)];
        let hosts = Hosts::fill(&mut table, |member| first(member).unwrap());
        let lines = if hosts == size { 0 } else { Board::bytes(limits.cell) / 128 };
        let mut boards = vec![vec![Line([0; 128]); lines]; size];
        let starts: Vec<*mut u8> =
            boards.iter_mut().map(|board| board.as_mut_ptr().cast()).collect();
        let node = |member: usize| Node {
            boards: (0..size)
                .filter(|&it| places[it] == places[member])
                .map(|it| starts[it])
                .collect(),
            tables: vec![Cell::new(0); Limits::tables_len(size)],
            scratch: zeros(2 * limits.scratch_bytes(size)),
            ..Node::default()
        };
        Self { nodes: (0..size).map(node).collect(), limits, table, hosts, _boards: boards }
    }

    pub fn hosts(&self) -> Hosts<'_> {
        Hosts::new(&self.table, self.hosts)
    }

    pub fn member(&self, rank: usize) -> Member<'_> {
        let (node, hosts) = (&self.nodes[rank], self.hosts());
        let own = hosts.members_of(hosts.host_of(rank)).binary_search(&(rank as u32)).unwrap();
        // SAFETY: the boards have that size, are writable, and last as long as the network.
        let board = unsafe {
            Board::new(&node.boards, own, &node.steps, self.limits.cell)
                .with_common_line(self.nodes.len() == 2 && node.boards.len() == 2)
        };
        let (work, spare) = node.scratch.split_at(node.scratch.len() / 2);
        Member {
            rank,
            hosts,
            board: (node.boards.len() > 1).then_some(board),
            publications: &node.publications,
            desk: &node.desk,
            work: spread(work),
            spare: spread(spare),
            tables: &node.tables,
            is_in_place: &node.is_in_place,
            limits: &self.limits,
            vectors: vectors(rank),
        }
    }

    /// Runs a task for each member, in a random order, to their end. `dies` is asked before each turn.
    pub fn run(
        &self,
        tasks: Vec<Task<'_>>,
        random: &mut Rng,
        mut dies: impl FnMut(usize) -> bool,
    ) -> Cost {
        let (size, hosts) = (self.nodes.len(), self.hosts());
        let mut cost =
            Cost { rounds: 0, sent: vec![0; hosts.count()], received: vec![0; hosts.count()] };
        let (mut tasks, mut order): (Vec<_>, Vec<_>) = tasks.into_iter().map(Some).zip(0..).unzip();
        // For each member: the rounds before its present transfers, and with those that have ended.
        let (mut began, mut reached, mut idle_turns) = (vec![0; size], vec![0; size], 0);
        let mut is_dead = vec![false; size];
        while !order.is_empty() {
            random.shuffle(&mut order);
            idle_turns += 1;
            assert!(idle_turns < 4, "these wait for ever: {order:?}");
            for &rank in &order {
                let node = &self.nodes[rank];
                let before = (node.publications.get(), node.steps.get());
                is_dead[rank] = dies(rank);
                if node.desk.transfers().iter().all(|it| it.state != State::Wanted) {
                    began[rank] = reached[rank];
                }
                let task = tasks[rank].as_mut().unwrap();
                if is_dead[rank]
                    || task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
                {
                    assert!(is_dead[rank] || node.desk.transfers().is_empty());
                    node.desk.clear();
                    (tasks[rank], idle_turns) = (None, 0);
                }
                if before != (node.publications.get(), node.steps.get()) {
                    idle_turns = 0;
                }
                for ours in node.desk.transfers().iter_mut().filter(|it| it.state == State::Wanted)
                {
                    let (other, mut all) = (ours.member, self.nodes[ours.member].desk.transfers());
                    let theirs = all.iter_mut().find(|it| {
                        it.member == rank && it.is_send != ours.is_send && it.state == State::Wanted
                    });
                    if is_dead[other] {
                        (ours.state, idle_turns) = (State::Lost, 0);
                    }
                    let Some(theirs) = theirs else { continue };
                    let ((from, send), (to, receive)) = match ours.is_send {
                        true => ((rank, ours), (other, theirs)),
                        false => ((other, theirs), (rank, ours)),
                    };
                    let len = send.bytes.len();
                    assert!(
                        len == receive.bytes.len()
                            || receive.may_be_short && len < receive.bytes.len()
                    );
                    receive.bytes.fill(send.bytes);
                    (send.state, receive.state, idle_turns) =
                        (State::Done(len), State::Done(len), 0);
                    reached[to] = reached[to].max(began[from] + 1);
                    cost.rounds = cost.rounds.max(reached[to]);
                    if hosts.host_of(from) != hosts.host_of(to) {
                        cost.sent[hosts.host_of(from)] += len;
                        cost.received[hosts.host_of(to)] += len;
                    }
                }
            }
            order.retain(|&rank| tasks[rank].is_some());
        }
        cost
    }
}

/// Members with and without wide vectors must get the same bits.
fn vectors(rank: usize) -> Vectors {
    #[cfg(target_arch = "x86_64")]
    if rank % 2 == 1 && is_x86_feature_detected!("avx2") {
        // SAFETY: it has just been checked.
        return unsafe { Vectors::avx2() };
    }
    _ = rank;
    Vectors::default()
}
