//! What a fork must not keep of its driver's process, and how a panic reaches the host.

use std::sync::Once;

use nmhost_protocol::abi::Call;

use crate::sys;

/// A panic's text is cut to this, since it may hold a whole data set.
const MAX_LAST_WORDS: usize = 8 << 10;

/// Makes every later panic tell the host its text and place. Forks inherit this.
pub fn report_panics() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
            let text = panic.payload_as_str().unwrap_or("(no message)");
            let text = format!("panicked{place}: {}", &text[..text.floor_char_boundary(MAX_LAST_WORDS)]);
            let _ = sys::call(Call::LastWords { text, out_of_memory: false });
            previous(panic);
        }));
    });
}
