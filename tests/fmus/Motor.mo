model Motor "A DC motor whose shaft drives a load through a spring"
  model Mass
    parameter Real inertia = 0.02;
    Real speed(start = 0, fixed = true);
    Real torque;
  equation
    inertia*der(speed) = torque;
  end Mass;
  parameter Real resistance = 1.2;
  parameter Integer ratio = 2;
  input Real voltage;
  input Boolean brake;
  output Real speed = mass[2].speed;
  output Boolean is_fast = speed > 20;
  Real current(start = 0, fixed = true);
  Real twist(start = 0, fixed = true);
  Mass mass[2];
equation
  0.05*der(current) = voltage - resistance*current - 0.1*ratio*mass[1].speed;
  der(twist) = mass[1].speed - mass[2].speed;
  mass[1].torque = 0.1*ratio*current - 0.5*twist - 0.02*der(twist);
  mass[2].torque = 0.5*twist + 0.02*der(twist) - (if brake then 0.05 else 0.002)*mass[2].speed;
end Motor;
