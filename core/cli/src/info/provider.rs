//! Finds our libfabric provider, and words the commands that make an MPI use it.

use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::Serialize;

pub(super) const FILE: &str = "libspinwire-fi.so";

/// Where it is, seen from the directory of the executable or of the Python extension.
const PLACES: [&str; 4] = [".", "../lib/libfabric", "../lib64/libfabric", "lib"];

#[derive(Serialize)]
pub(super) struct Provider {
    pub directory: String,
    pub open_mpi: String,
    pub mpich: String,
    pub intel_mpi: String,
}

impl Provider {
    pub fn find() -> Option<Self> {
        let files = [own_library(), std::env::current_exe().ok()].into_iter().flatten();
        let mut places = files.flat_map(|file| PLACES.map(|place| file.with_file_name(place)));
        let directory = places.find(|place| place.join(FILE).is_file())?.canonicalize().ok()?;
        let directory = directory.to_string_lossy().into_owned();
        let path = format!("FI_PROVIDER_PATH={}", shlex::try_quote(&directory).ok()?);
        Some(Self {
            open_mpi: format!(
                "{path} mpirun -x FI_PROVIDER_PATH --mca pml cm --mca mtl ofi \
                 --mca mtl_ofi_provider_include spinwire --mca osc ^ucx PROGRAM"
            ),
            mpich: format!(
                "{path} FI_PROVIDER=spinwire MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 \
                 mpiexec PROGRAM"
            ),
            intel_mpi: format!("{path} FI_PROVIDER=spinwire I_MPI_FABRICS=ofi mpiexec PROGRAM"),
            directory,
        })
    }
}

/// The file that holds this code, which under Python is not the executable.
fn own_library() -> Option<PathBuf> {
    let mut found = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `found` is writable and valid as zeros; the name lives as long as this code does.
    let name = unsafe {
        libc::dladdr(own_library as *const libc::c_void, found.as_mut_ptr());
        let name = found.assume_init().dli_fname;
        (!name.is_null()).then(|| CStr::from_ptr(name))?
    };
    // For an executable the loader gives `argv[0]`, which may not be a path at all.
    Some(PathBuf::from(OsStr::from_bytes(name.to_bytes()))).filter(|file| file.is_absolute())
}
