//! A cache of bounded size, in which a value that many threads want is loaded once.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

/// What an entry costs besides its value.
const OVERHEAD: usize = 256;

pub trait Weight {
    /// Roughly the bytes that this takes on the heap.
    fn weight(&self) -> usize;
}

type Slot<V> = Arc<Mutex<Option<Arc<V>>>>;

pub struct Cache<K, V> {
    capacity: usize,
    generations: Mutex<Generations<K, V>>,
}

/// Use moves an entry to `young`. When that is full, `old` is dropped and `young` takes its place.
struct Generations<K, V> {
    young: HashMap<K, Slot<V>>,
    old: HashMap<K, Slot<V>>,
    young_weight: usize,
}

impl<K: Copy + Eq + Hash, V: Weight> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        let generations = Mutex::new(Generations {
            young: HashMap::new(),
            old: HashMap::new(),
            young_weight: 0,
        });
        Self {
            capacity,
            generations,
        }
    }

    /// A failure to load is not remembered.
    pub fn get(&self, key: K, load: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let (slot, was_young) = self.slot(key);
        let mut slot = lock(&slot);
        let (value, is_new) = match &*slot {
            Some(value) => (Ok(value.clone()), !was_young),
            None => (load().map(|v| slot.insert(Arc::new(v)).clone()), true),
        };
        drop(slot);
        if is_new {
            self.charge(OVERHEAD + value.as_ref().map_or(0, |value| value.weight()));
        }
        value
    }

    fn slot(&self, key: K) -> (Slot<V>, bool) {
        let mut generations = lock(&self.generations);
        if let Some(slot) = generations.young.get(&key) {
            return (slot.clone(), true);
        }
        let slot = generations.old.remove(&key).unwrap_or_default();
        generations.young.insert(key, slot.clone());
        (slot, false)
    }

    fn charge(&self, weight: usize) {
        let mut generations = lock(&self.generations);
        generations.young_weight += weight;
        if generations.young_weight > self.capacity / 2 {
            generations.young_weight = 0;
            let young = mem::take(&mut generations.young);
            let _evicted = mem::replace(&mut generations.old, young);
            drop(generations);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Weight for Vec<u8> {
    fn weight(&self) -> usize {
        self.capacity()
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn what_is_used_stays_and_the_rest_goes() {
        let cache = Cache::new(100_000);
        let loads = |key| {
            let mut loaded = false;
            let load = || Ok(vec![0; 10_000]).inspect(|_| loaded = true);
            cache.get(key, load).unwrap();
            loaded
        };
        assert!(loads(0));
        for key in 1..30 {
            assert!(loads(key));
            assert!(!loads(0));
        }
        assert!(loads(1));
    }

    #[test]
    fn a_failure_is_not_remembered() {
        let cache = Cache::new(1000);
        assert!(cache.get(1, || Err(anyhow!("no"))).is_err());
        assert_eq!(*cache.get(1, || Ok(vec![7])).unwrap(), [7]);
    }
}
