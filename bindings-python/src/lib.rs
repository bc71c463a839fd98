//! The native module behind the Python package. Its types are in `python/spinwire/_spinwire.pyi`.
//!
//! The lock order is the GIL, then a lock of this crate, then the endpoint's lock. No Python code
//! runs, and no buffer is released, under either of the last two.

mod address;
mod arguments;
mod blocking;
mod buffer;
mod call;
mod calls;
mod claim;
mod collective;
mod dlpack;
mod endpoint;
mod exit;
mod failure;
mod fast_path;
mod group;
mod handle;
mod item;
mod loans;
mod numpy;
mod operand;
mod overlap;
mod registration;
mod remote;
mod request;
mod settings;
mod start;
mod task;
mod torch;
mod values;
mod view;
mod window;

use pyo3::prelude::*;

#[pymodule(gil_used = false)]
mod _spinwire {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        address::Address,
        claim::Claim,
        endpoint::Endpoint,
        group::Group,
        loans::{Loan, LoanedMessage},
        registration::Registration,
        remote::Remote,
        request::Request,
        settings::{Setting, footprint, list_settings},
        start::{from_all_gather, init, standalone},
        task::TaskCall,
        values::{Explanation, Message, PeerEvent, Status},
        window::Window,
    };

    #[pymodule_init]
    fn add_version(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", spinwire::VERSION)
    }

    #[pyfunction]
    fn _run_cli(arguments: Vec<OsString>) -> u8 {
        spinwire_cli::main(arguments)
    }

    #[pyfunction]
    fn _run_bench(arguments: Vec<OsString>) -> u8 {
        spinwire_bench::main(arguments)
    }
}
