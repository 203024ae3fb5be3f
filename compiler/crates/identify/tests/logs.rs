//! Logs as loggers write them give the same fit as a clean one, or an error that names the cause.

mod support;

use support::*;
use treeforge_identify::Settings;

/// The exact log, with each row written by `format_row(index, time, duty, temp)`.
fn write_log(header: &str, format_row: impl Fn(usize, f64, f64, f64) -> String) -> String {
    let rows = simulate_heater(list_times(120, 2.0), 21.0)
        .into_iter()
        .enumerate();
    let lines = rows.map(|(index, [time, duty, temp])| format_row(index, time, duty, temp) + "\n");
    format!("{header}\n{}", lines.collect::<String>())
}

/// Writes the time with `format_time`, from 23:58:00.
fn write_clock_log(format_time: impl Fn(u32, String) -> String) -> String {
    write_log("Timestamp,duty,temp", |_, time, duty, temp| {
        let seconds = 86_280 + time as u32;
        let clock = format!(
            "{:02}:{:02}:{:02}",
            seconds / 3600 % 24,
            seconds / 60 % 60,
            seconds % 60
        );
        format!("{},{duty},{temp}", format_time(seconds / 86_400, clock))
    })
}

#[test]
fn spellings_of_a_log_give_the_same_file_and_no_warning() {
    let clean = write_log("time,duty,temp", |_, time, duty, temp| {
        format!("{time},{duty},{temp}")
    });
    let mut reversed: Vec<&str> = clean.lines().collect();
    reversed[1..].reverse();
    let expected = fit(HEATER, &[&clean]);
    assert_recovered(&expected, &HEATER_VALUES, 1e-4);
    assert!(
        expected
            .format_plant()
            .contains("     # K at full duty\nparam tau = 45")
    );
    for log in [
        write_log(
            "Rig 4\n\nTEMP[°C];Duty (%);t (ms);note",
            |_, time, duty, temp| {
                format!("{temp};{duty};{};ok\r", 5000.0 + 1000.0 * time).replace('.', ",")
            },
        ),
        write_log("step,action_duty,Temp_degC", |index, _, duty, temp| {
            format!("{index},{duty},{temp}")
        }),
        write_log("time,duty,temp", |index, time, duty, temp| {
            match index % 13 {
                0 => format!("{},{duty},{temp}", 1.8e9 + time),
                _ => format!("{},,{temp}", 1.8e9 + time),
            }
        }),
        reversed.join("\n") + "\n",
        write_clock_log(|_, clock| clock),
        write_clock_log(|day, clock| format!("2027-03-0{}T{clock}+01:00", 4 + day)),
        write_clock_log(|day, clock| format!("0{}.03.2027 {clock}", 4 + day)),
        write_clock_log(|day, clock| format!("3/{}/2027 {clock}", 4 + day)),
    ] {
        let actual = fit(HEATER, &[&log]);
        assert_eq!(actual.format_plant(), expected.format_plant(), "{log}");
        assert_eq!(actual.warnings, [""; 0], "{log}");
    }
}

#[test]
fn defects_are_reported_and_do_not_bias_the_fit() {
    let write_readings = |format_temp: fn(usize, f64) -> String| {
        write_log("time,duty,temp", |index, time, duty, temp| {
            format!("{time},{duty},{}", format_temp(index, temp))
        })
    };
    let format_times =
        |times: Vec<f64>| format_log("time,duty,temp", &simulate_heater(times, 21.0));
    let jitter = || generate_noise(0, 0.2, 0.0);
    let offsets: Vec<f64> = jitter().take(120).collect();
    for (log, warning, tolerance) in [
        (
            write_readings(|index, temp| {
                ["".into(), "NaN".into(), "ERR".into(), temp.to_string()][index % 4].clone()
            }),
            "count as missing: 30 (first: row 4",
            1e-4,
        ),
        (
            write_readings(|index, temp| if index % 40 == 7 { -127.0 } else { temp }.to_string()),
            "outliers that the fit ignores: 3 (first: row 9",
            1e-4,
        ),
        (
            write_log("time,duty,temp", |_, time, duty, temp| {
                format!("{},{duty},{temp}", 1000.0 * time)
            }),
            "read as milliseconds",
            1e-4,
        ),
        (
            write_log("duty,temp", |_, _, duty, temp| format!("{duty},{temp}")),
            "no column holds the time",
            1e-4,
        ),
        (
            write_log("time,duty,temp\ns,%,K", |_, time, duty, temp| {
                format!("{time},{duty},{temp}")
            }),
            "skipped 1 row with no time",
            1e-4,
        ),
        (
            write_log("time,duty,temp", |index, time, duty, temp| {
                format!("{},{duty},{temp}", time + offsets[index] - offsets[0])
            }),
            "jitter",
            1e-4,
        ),
        (
            write_log("time,duty,temp", |_, time, duty, temp| {
                format!("{},{duty},{temp}", (time / 10.0).floor() * 10.0)
            }),
            "spread evenly",
            1e-4,
        ),
        (
            format_times(
                list_times(120, 2.0)
                    .zip(jitter())
                    .map(|(a, b)| a + b)
                    .collect(),
            ),
            "jitter",
            0.005,
        ),
        (
            format_times(
                list_times(120, 2.0)
                    .map(|time| if time > 99.0 { time + 60.0 } else { time })
                    .collect(),
            ),
            "longest: 62 s, before row 52",
            1e-4,
        ),
        (
            format_times(list_times(120, 7.0).collect()),
            "7 s apart, but the plant's period is 2 s",
            0.002,
        ),
        (
            format_times(list_times(900, 0.25).collect()),
            "0.25 s apart",
            1e-3,
        ),
    ] {
        let fit = fit(HEATER, &[&log]);
        assert_warns(&fit, warning);
        println!("{warning}");
        assert_recovered(&fit, &HEATER_VALUES, tolerance);
    }
}

#[test]
fn actions_are_read_as_names_indices_or_indicators() {
    let plant = "actions idle, heat, cool  param up = ?  param down = ?  state x = 0  input y = x  next x = x + up*heat - down*cool";
    for log in [
        "action,y\nHeat,0\nidle,2\ncool,2\nheat,-1\nidle,1\n",
        "y,mode\n0,heat\n2,idle\n2,cool\n-1,heat\n1,idle\n",
        "action,y\n1,0\n0,2\n2,2\n1,-1\n0,1\n",
        "heat,cool,y\n1,0,0\n0,0,2\n0,1,2\n1,0,-1\n0,0,1\n",
    ] {
        assert_recovered(&fit(plant, &[log]), &[("up", 2.0), ("down", 3.0)], 1e-4);
    }
    let error = try_fit(plant, &["action,y\nheat,0\nhaet,1\n"], &Settings::default()).unwrap_err();
    assert!(
        error.to_string().contains("row 3, column `action`: `haet`"),
        "{error}"
    );
}

#[test]
fn settings_assign_columns_and_the_unit_of_time() {
    let log = write_log("clock,Q1,T1", |_, time, duty, temp| {
        format!("{},{duty},{temp}", time / 3600.0)
    });
    let mut settings = Settings::default();
    settings.columns = [("time", "clock"), ("duty", "Q1"), ("temp", "T1")]
        .map(|(a, b)| (a.into(), b.into()))
        .into();
    settings.time_unit_seconds = Some(3600.0);
    assert_recovered(
        &try_fit(HEATER, &[&log], &settings).unwrap(),
        &HEATER_VALUES,
        1e-4,
    );
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let rows = "0,1,20\n2,1,21\n4,1,22\n6,1,23\n8,1,24\n";
    let log = format!("time,duty,temp\n{rows}");
    let diverging = HEATER.replace("input temp = x", "input temp = sqrt(-1 - x*x)");
    for (plant, log, cause) in [
        (HEATER, "", "log0.csv: the file is empty"),
        (HEATER, "time,duty,temp\n", "log0.csv: the log has no rows"),
        (
            HEATER,
            &format!("time,dutty,temp\n{rows}"),
            "no column `duty`; did you mean `dutty`?",
        ),
        (
            HEATER,
            &format!("time,duty,level\n{rows}"),
            "no column `temp`",
        ),
        (
            HEATER,
            "time,duty,temp\n0,1,20\n2,1,21\n",
            "2 readings, too few to fit 3 values",
        ),
        (
            HEATER,
            "time,duty,temp\n0,1,\n2,1,\n",
            "the column of `temp` holds no value",
        ),
        (
            HEATER,
            &log.replace("4,1,22", "4,full,22"),
            "row 4, column `duty`",
        ),
        (HEATER, &log.replace("22", "22 K"), "row 4, column `temp`"),
        (HEATER, &log.replace("22", "1e99"), "too large"),
        (
            HEATER,
            &log.replace("6,1", "3,1"),
            "the time decreases at row 5",
        ),
        (
            HEATER,
            &log.replace("8,1", "1e300,1"),
            "more than the limit",
        ),
        (
            HEATER,
            "time,duty,temp\n0,1,20\n700,1,21\n1400,1,22\n",
            "state its unit",
        ),
        (HEATER, "time,duty,temp\n5,1,20\n5,1,21\n", "never advances"),
        (
            &diverging,
            &log,
            "test.plant: the simulation overflows or gives NaN",
        ),
        (
            &HEATER.replace('?', "uniform"),
            &log,
            "test.plant: no parameter is unknown",
        ),
        (
            &HEATER.replace("temp = x", "temp = 1"),
            &log,
            "no input to fit depends on a `?`",
        ),
    ] {
        let error = try_fit(plant, &[log], &Settings::default())
            .expect_err(cause)
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}
