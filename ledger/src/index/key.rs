//! Keys whose bytes sort as their parts do. A tuple's first parts are a prefix of the whole.

pub trait Key {
    fn write(&self, out: &mut Vec<u8>);
}

/// The beginning of a string, to scan for.
pub struct Prefix<'a>(pub &'a str);

impl Key for Prefix<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        // UTF-8 has no byte 0xFF, so adding one frees 0 to end a string and keeps the order.
        out.extend(self.0.bytes().map(|byte| byte + 1));
    }
}

impl Key for str {
    fn write(&self, out: &mut Vec<u8>) {
        Prefix(self).write(out);
        out.push(0);
    }
}

impl Key for String {
    fn write(&self, out: &mut Vec<u8>) {
        self.as_str().write(out);
    }
}

impl Key for [u8] {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self);
    }
}

impl Key for u32 {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_be_bytes());
    }
}

impl Key for u64 {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_be_bytes());
    }
}

impl Key for i64 {
    fn write(&self, out: &mut Vec<u8>) {
        (self.cast_unsigned() ^ (1 << 63)).write(out);
    }
}

impl<K: Key + ?Sized> Key for &K {
    fn write(&self, out: &mut Vec<u8>) {
        K::write(self, out);
    }
}

impl Key for () {
    fn write(&self, _: &mut Vec<u8>) {}
}

impl<A: Key, B: Key> Key for (A, B) {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        self.1.write(out);
    }
}

impl<A: Key, B: Key, C: Key> Key for (A, B, C) {
    fn write(&self, out: &mut Vec<u8>) {
        ((&self.0, &self.1), &self.2).write(out);
    }
}
