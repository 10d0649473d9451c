"""The front ends from their definitions, in float64, sharing no code with the kernel."""

import numpy as np

EPSILON = 2.0**-23


def cut_frames(options, samples):
    length, shift = options.window_samples, options.shift_samples
    if options.snip_edges:
        starts = np.arange(0, len(samples) - length + 1, shift)
    else:
        count = (len(samples) + shift // 2) // shift
        starts = np.arange(count) * shift + shift // 2 - length // 2
    mirrored = np.concatenate([samples, samples[::-1]]).astype(np.float64)
    return mirrored[(starts[:, None] + np.arange(length)) % max(1, len(mirrored))]


def window(options):
    length, b = options.window_samples, options.blackman_coeff
    angle = 2 * np.pi * np.arange(length) / (length - 1)
    return {
        "povey": np.hanning(length) ** 0.85,
        "hanning": np.hanning(length),
        "hamming": np.hamming(length),
        "sine": np.sin(angle / 2),
        "blackman": b - 0.5 * np.cos(angle) + (0.5 - b) * np.cos(2 * angle),
        "rectangular": np.ones(length),
    }[options.window_type]


def mel_bank(options, size):
    def mel(hertz):
        return 1127 * np.log(1 + hertz / 700)

    nyquist, warp = options.sample_frequency / 2, options.vtln_warp
    low = options.low_freq
    high = options.high_freq if options.high_freq > 0 else nyquist + options.high_freq
    edges = np.linspace(mel(low), mel(high), options.num_mel_bins + 2)
    if warp != 1:
        lower = options.vtln_low * max(1, warp)
        upper = (options.vtln_high % nyquist) * min(1, warp)
        knots = [low, lower, upper, high], [low, lower / warp, upper / warp, high]
        edges = mel(np.interp(700 * (np.exp(edges / 1127) - 1), *knots))
    centres = mel(np.arange(size // 2) * options.sample_frequency / size)
    return np.array(
        [np.interp(centres, edges[j : j + 3], [0, 1, 0]) for j in range(len(edges) - 2)]
    )


def compute(options, samples):
    features = from_frames(options, cut_frames(options, samples) * options.sample_scale)
    return features - features.mean(0) if options.subtract_mean else features


def from_frames(options, frames):
    if options.remove_dc_offset:
        frames = frames - frames.mean(1, keepdims=True)
    previous = np.hstack([frames[:, :1], frames[:, :-1]])
    shaped = (frames - options.preemphasis_coefficient * previous) * window(options)
    energy = ((frames if options.raw_energy else shaped) ** 2).sum(1, keepdims=True)
    energy = np.log(np.maximum(energy, max(EPSILON, options.energy_floor)))
    size = options.window_samples
    if options.round_to_power_of_two:
        size = 2 ** int(np.ceil(np.log2(size)))
    spectrum = np.fft.rfft(shaped, size)
    if options.kind == "spectrogram":
        if options.return_raw_fft:
            ends = spectrum[:, [0, -1]].real
            return np.hstack([ends, np.ascontiguousarray(spectrum[:, 1:-1]).view(np.float64)])
        return np.hstack([energy, np.log(np.maximum(abs(spectrum[:, 1:]) ** 2, EPSILON))])

    exponent = 2 if options.kind == "mfcc" or options.use_power else 1
    features = abs(spectrum[:, :-1]) ** exponent @ mel_bank(options, size).T
    if options.kind == "mfcc" or options.use_log_fbank:
        features = np.log(np.maximum(features, EPSILON))
    if options.kind == "fbank":
        first = energy if options.use_energy else energy[:, :0]
    else:
        bins, k, q = options.num_mel_bins, np.arange(1, options.num_ceps), options.cepstral_lifter
        c0 = features.sum(1, keepdims=True) * np.sqrt((2 if options.htk_compat else 1) / bins)
        first = energy if options.use_energy else c0
        features = features @ np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, k))
        features *= np.sqrt(2 / bins) * (1 + q / 2 * np.sin(np.pi * k / q) if q else 1)
    return np.hstack([features, first] if options.htk_compat else [first, features])
