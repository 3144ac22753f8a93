//! The little of CUDA's driver API that it takes to run one kernel, with no toolkit.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, bail};
use libloading::Library;

/// The driver compiles this text itself, which also takes its compiler library.
const PTX: &str = include_str!("squares.ptx");
const THREADS: usize = 256;

const SUCCESS: Status = 0;
const NO_DEVICE: Status = 100;

type Status = c_int;
type Device = c_int;
/// A context, a module, a function or a stream.
type Handle = *mut c_void;
type DeviceAddress = u64;

/// Declares the functions, with their signatures in `cuda.h`.
macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        /// `libcuda.so.1`, as the loader finds it.
        #[allow(non_snake_case)]
        pub(crate) struct Cuda {
            $($name: unsafe extern "C" fn($($parameter),*) -> Status,)*
        }

        impl Cuda {
            pub(crate) fn load() -> Result<Self> {
                // SAFETY: the library is made to be loaded like this. It is never unloaded, so the
                // pointers stay valid, and their types are those of its header.
                unsafe {
                    let library = Library::new("libcuda.so.1").context("cannot load libcuda")?;
                    let library = Box::leak(Box::new(library));
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* })
                }
            }
        }
    };
}

functions! {
    cuGetErrorName(Status, *mut *const c_char);
    cuDriverGetVersion(*mut c_int);
    cuInit(c_uint);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut Device, c_int);
    cuDeviceGetUuid(*mut [u8; 16], Device);
    cuDevicePrimaryCtxRetain(*mut Handle, Device);
    cuDevicePrimaryCtxRelease_v2(Device);
    cuCtxSetCurrent(Handle);
    cuCtxSynchronize();
    cuModuleLoadData(*mut Handle, *const c_char);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuMemAlloc_v2(*mut DeviceAddress, usize);
    cuMemcpyDtoH_v2(*mut c_void, DeviceAddress, usize);
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void,
        *mut *mut c_void
    );
}

/// Calls a function, and returns from the caller with its name if it fails.
macro_rules! call {
    ($cuda:ident.$name:ident($($argument:expr),*)) => {
        $cuda.check(stringify!($name), ($cuda.$name)($($argument),*))?
    };
}

impl Cuda {
    /// The newest CUDA that the library supports, as its major and minor number.
    pub(crate) fn version(&self) -> Result<(c_int, c_int)> {
        let mut version = 0;
        // SAFETY: the pointer is to an integer.
        unsafe { call!(self.cuDriverGetVersion(&mut version)) };
        Ok((version / 1000, version % 1000 / 10))
    }

    /// The GPUs that this process can use.
    pub(crate) fn gpus(&self) -> Result<Vec<Gpu>> {
        let (mut count, mut gpus) = (0, Vec::new());
        // SAFETY: each pointer is to a variable of the type that the function fills.
        unsafe {
            match (self.cuInit)(0) {
                NO_DEVICE => return Ok(gpus),
                status => self.check("cuInit", status)?,
            }
            call!(self.cuDeviceGetCount(&mut count));
            for ordinal in 0..count {
                let mut gpu = Gpu::default();
                call!(self.cuDeviceGet(&mut gpu.device, ordinal));
                call!(self.cuDeviceGetUuid(&mut gpu.uuid, gpu.device));
                gpus.push(gpu);
            }
        }
        Ok(gpus)
    }

    /// Has `gpu` compute `i * i + offset` for each index of the result.
    pub(crate) fn squares(&self, gpu: &Gpu, mut offset: u32) -> Result<[u32; THREADS]> {
        let (mut context, mut module, mut kernel) = (null_mut(), null_mut(), null_mut());
        let (mut results, mut address, ptx) = ([0; THREADS], 0, CString::new(PTX)?);
        let (size, threads) = (size_of_val(&results), THREADS as c_uint);
        // SAFETY: each handle comes from an earlier call, the parameters have the kernel's types,
        // and both buffers have `size` bytes. Releasing the context frees what was made in it.
        unsafe {
            call!(self.cuDevicePrimaryCtxRetain(&mut context, gpu.device));
            call!(self.cuCtxSetCurrent(context));
            call!(self.cuModuleLoadData(&mut module, ptx.as_ptr()));
            call!(self.cuModuleGetFunction(&mut kernel, module, c"squares".as_ptr()));
            call!(self.cuMemAlloc_v2(&mut address, size));
            let mut parameters = [(&raw mut address).cast(), (&raw mut offset).cast()];
            let (list, stream, extra) = (parameters.as_mut_ptr(), null_mut(), null_mut());
            call!(self.cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, stream, list, extra));
            call!(self.cuCtxSynchronize());
            call!(self.cuMemcpyDtoH_v2(results.as_mut_ptr().cast(), address, size));
            call!(self.cuDevicePrimaryCtxRelease_v2(gpu.device));
        }
        Ok(results)
    }

    fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        let mut name = null();
        // SAFETY: on success the pointer is set to a constant C string.
        let name = unsafe {
            match (self.cuGetErrorName)(status, &mut name) {
                SUCCESS => CStr::from_ptr(name),
                _ => c"an unknown error",
            }
        };
        bail!("{function} gives {} ({status})", name.to_string_lossy())
    }
}

#[derive(Default)]
pub(crate) struct Gpu {
    device: Device,
    /// For a MIG instance this is its card's.
    uuid: [u8; 16],
}

/// The UUID as `nvidia-smi` writes it.
impl std::fmt::Display for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("GPU")?;
        self.uuid.iter().enumerate().try_for_each(|(index, byte)| {
            let starts_group = matches!(index, 0 | 4 | 6 | 8 | 10);
            write!(f, "{}{byte:02x}", if starts_group { "-" } else { "" })
        })
    }
}
