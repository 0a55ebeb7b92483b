//! What a fork must not keep of its driver's process, and how a panic reaches the host.

use std::sync::Once;

use nmhost_protocol::abi::Call;

use crate::sys;

/// A panic's text is cut to this, since it may hold a whole data set.
const MAX_PANIC_TEXT: usize = 8 << 10;

/// Makes every later panic tell the host its text and place, and what `explain` adds. Forks inherit this.
pub fn report_panics(explain: fn() -> String) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
            let text = panic.payload_as_str().unwrap_or("(no message)");
            let text = &text[..text.floor_char_boundary(MAX_PANIC_TEXT)];
            let text = format!("panicked{place}: {text}{}", explain());
            let _ = sys::call(Call::LastWords { text, out_of_memory: false });
            previous(panic);
        }));
    });
}

#[cfg(target_family = "wasm")]
pub use sandboxed::{forget_driver, scratch_root, seed};

#[cfg(target_family = "wasm")]
#[allow(unsafe_code)]
mod sandboxed {
    unsafe extern "C" {
        fn __wasilibc_deinitialize_environ();
    }

    #[link(wasm_import_module = "wasi_snapshot_preview1")]
    unsafe extern "C" {
        fn random_get(into: *mut u8, len: usize) -> i32;
    }

    /// Reseeds thread generators, and makes the C library read the environment again when it is next asked for.
    pub fn forget_driver() {
        crate::thread_rngs::reseed();
        // SAFETY: there is one thread, and std copies whatever it reads from the environment.
        unsafe { __wasilibc_deinitialize_environ() }
    }

    /// From this instance's own random bytes.
    pub fn seed() -> u64 {
        let mut bytes = [0; 8];
        // SAFETY: the host writes within the array.
        let errno = unsafe { random_get(bytes.as_mut_ptr(), bytes.len()) };
        assert!(errno == 0, "the host gives no random bytes");
        u64::from_le_bytes(bytes)
    }

    pub fn scratch_root() -> std::path::PathBuf {
        "/tmp".into()
    }
}

#[cfg(not(target_family = "wasm"))]
pub use crate::sys::native::{scratch_root, seed};

/// A thread has nothing to forget.
#[cfg(not(target_family = "wasm"))]
pub fn forget_driver() {}
