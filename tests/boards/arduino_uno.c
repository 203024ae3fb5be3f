/* An Arduino Uno in simavr, for the sketch in the ELF file that the argument names.
 *
 * Each line of standard input holds the millivolts at A0 and A1 for one second. Half a second after
 * that second's decision is due, it prints the PWM count of pin 9. */
#include <stdio.h>

#include <simavr/avr_adc.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>

enum { CLOCK_HERTZ = 16000000 };
/* Addresses and bits from the ATmega328P's data sheet. */
enum { DDRB = 0x24, PORTB = 0x25, TCCR1A = 0x80, OCR1AL = 0x88, PIN_9 = 1 << 1, COM1A1 = 1 << 7 };

/* By default, simavr waits in real time while the core sleeps. */
static void skip_sleep(avr_t *avr, avr_cycle_count_t cycle_count) {}

static int read_pwm_count(const uint8_t *data) {
    if (!(data[DDRB] & PIN_9)) {
        return -1;
    }
    return data[TCCR1A] & COM1A1 ? data[OCR1AL] : data[PORTB] & PIN_9 ? 255 : 0;
}

int main(int argument_count, char **arguments) {
    static elf_firmware_t firmware;
    avr_t *avr = avr_make_mcu_by_name("atmega328p");
    unsigned millivolts[2];
    if (argument_count != 2 || elf_read_firmware(arguments[1], &firmware) != 0) {
        return 1;
    }
    firmware.frequency = CLOCK_HERTZ;
    firmware.vcc = firmware.avcc = firmware.aref = 5000;
    avr_init(avr);
    avr_load_firmware(avr, &firmware);
    avr->sleep = skip_sleep;
    for (avr_cycle_count_t end = CLOCK_HERTZ * 3 / 2; scanf("%u %u", &millivolts[0], &millivolts[1]) == 2; end += CLOCK_HERTZ) {
        for (int channel = 0; channel < 2; channel++) {
            avr_raise_irq(avr_io_getirq(avr, AVR_IOCTL_ADC_GETIRQ, ADC_IRQ_ADC0 + channel), millivolts[channel]);
        }
        while (avr->cycle < end) {
            const int state = avr_run(avr);
            if (state != cpu_Running && state != cpu_Sleeping) {
                return 1;
            }
        }
        printf("pwm %d\n", read_pwm_count(avr->data));
        fflush(stdout);
    }
    return 0;
}
