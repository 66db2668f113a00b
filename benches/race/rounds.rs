//! Interleaved rounds, and comparisons made within each.
//!
//! A machine's speed drifts by more than the differences of interest. Measurements that are taken
//! side by side drift together, so their ratio is steadier than either.

use std::fmt;

use crate::Result;
use crate::statistics::{median, quantile};

#[derive(Clone, Copy)]
pub(crate) struct Effort {
    pub(crate) rounds: u32,
    pub(crate) requests: u32,
}

/// The results, by entrant and round.
pub(crate) fn interleave<E, T>(
    entrants: &mut [E],
    rounds: u32,
    mut measure: impl FnMut(&mut E) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut results: Vec<_> = entrants.iter().map(|_| Vec::new()).collect();
    let mut order: Vec<_> = (0..entrants.len()).collect();
    for _ in 0..rounds {
        // So that none always follows the same one, or keeps step with something periodic.
        fastrand::shuffle(&mut order);
        for &turn in &order {
            results[turn].push(measure(&mut entrants[turn])?);
        }
    }
    Ok(results)
}

/// The median of the rounds' ratios.
#[derive(Clone, Copy)]
pub(crate) struct Ratio {
    pub(crate) median: f64,
    /// Half the width of a 95% interval, if there are enough rounds for one.
    margin: Option<f64>,
}

impl Ratio {
    pub(crate) fn of(above: &[f64], below: &[f64]) -> Self {
        let ratios: Vec<_> = above.iter().zip(below).map(|(above, below)| above / below).collect();
        // The number of rounds below the true median is binomial, whatever the noise is like.
        let reach = 0.98 / (ratios.len() as f64).sqrt();
        let margin = (quantile(&ratios, 0.5 + reach) - quantile(&ratios, 0.5 - reach)) / 2.0;
        Self { median: median(&ratios), margin: (ratios.len() >= 6).then_some(margin) }
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let digits = formatter.precision().unwrap_or(2);
        write!(formatter, "{:.digits$}x", self.median)?;
        self.margin.map_or(Ok(()), |margin| write!(formatter, " ± {margin:.digits$}"))
    }
}

/// The median distance of a round from the median, as a share of it.
pub(crate) fn spread(values: &[f64]) -> f64 {
    let middle = median(values);
    median(&values.iter().map(|value| (value / middle - 1.0).abs()).collect::<Vec<_>>())
}
