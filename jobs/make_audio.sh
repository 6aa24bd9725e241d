#!/bin/sh
# Synthesizes the clips in audio/. Needs espeak-ng and sox.
set -eu
cd "$(dirname "$0")"

speak() {
    mkdir -p "audio/$(dirname "$2")"
    # Dither stands in for a microphone's noise; -R makes it the same each time.
    espeak-ng -v "$1" --stdout "$3" | sox -R - -r 16000 -b 16 "audio/$2" gain -3 rate dither
    echo "$2 $3" >> audio/transcripts.txt
}

rm -rf audio
speak en-us en-us/ferry.flac "The morning ferry left the harbour twenty minutes late."
speak en-us en-us/kettle.flac "Put the kettle on, and fetch six cups from the top shelf."
speak en-us en-us/yes.wav "Yes, please."
speak en-gb+f3 en-gb/orchard.flac "A thick fog lay over the orchard until well after noon, so nobody picked the pears."
speak en-gb+f3 en-gb/numbers.flac "Three, nine, forty two, eight hundred and five."
speak en-gb+f3 en-gb/question.wav "Which bridge should we cross?"
