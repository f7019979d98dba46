use super::*;

fn switches(mut switch: Hysteresis<f64>, readings: &[f64]) -> String {
    let letter = |level| if level == Level::High { 'H' } else { 'l' };
    readings
        .iter()
        .map(|&reading| letter(switch.observe(reading)))
        .collect()
}

#[test]
fn a_reading_that_hovers_does_not_flap_the_switch() {
    let readings = [69.0, 71.0, 69.0, 80.0, 69.0, f64::NAN, 71.0, 60.0];
    assert_eq!(
        switches(Hysteresis::new(60.0, 80.0).unwrap(), &readings),
        "lllHHHHl"
    );
    assert_eq!(
        switches(Hysteresis::new(69.9, 70.0).unwrap(), &readings),
        "lHlHllHl"
    );
}

#[test]
fn confirmations_must_come_in_a_row() {
    let switch = Hysteresis::new(1.0, 2.0)
        .unwrap()
        .confirmations(2)
        .starting_at(Level::High);
    assert_eq!(switches(switch, &[0.0, 1.5, 0.0, 0.0, 3.0, 3.0]), "HHHllH");
}

#[test]
fn a_band_needs_width() {
    for (low, high) in [(1.0, 1.0), (2.0, 1.0), (f64::NAN, 1.0)] {
        assert!(Hysteresis::new(low, high).is_err());
    }
}

#[test]
fn the_older_or_later_claim_yields() {
    let mut custody = Custody::new();
    assert_eq!(custody.claim("a", 0), Ok(()));
    assert_eq!(custody.claim("a", 0), Ok(()));
    assert_eq!(custody.claim("b", 0).unwrap_err().owner(), "a");
    assert_eq!(custody.claim("b", 2), Ok(()));
    assert_eq!(custody.claim("a", 1).unwrap_err().generation(), 2);
    assert!(custody.claim("b", 1).is_err());
    assert_eq!(
        serde_json::to_string(&custody).unwrap(),
        r#"{"owner":"b","generation":2}"#
    );
}
